//! How callers share helper threads, and how the threads of one caller share its tasks.
//!
//! A caller recruits as many free helpers as it has tasks for, deals the tasks into a queue for each, and offers each
//! helper the batch. When the queues are empty it withdraws the offers that nobody took up. So it never waits for a
//! helper that is asleep or has no core, and it finishes alone if other callers have them all. Every part of this
//! costs a constant for each thread or task.

use super::system::{
    AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, LastMove, Mutex, SEATS, Thread, current_core, fence, sleep,
    stay_warm_until, thread, wait_until,
};
use std::{
    ptr::{dangling_mut, null_mut},
    sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst},
};

/// Words in a set of seats, which has a bit for each.
const WORDS: usize = SEATS.div_ceil(64);
/// Every caller's number in its own batch. Helpers are numbered from 1.
const CALLER: usize = 0;
/// In a mailbox: the helper is at work on what was offered.
const ACCEPTED: *mut () = dangling_mut();

pub(super) struct Team {
    seats: Box<[Seat]>,
    /// The helpers that no caller has recruited.
    free: [AtomicU64; WORDS],
    closing: AtomicBool,
}

/// What a helper shares with the caller that has recruited it, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    /// Null, a [`Batch`] on offer, or [`ACCEPTED`].
    mailbox: AtomicPtr<()>,
    queue: Queue,
    /// Where its last caller was running.
    callers_core: AtomicUsize,
    asleep: AtomicBool,
    thread: Mutex<Option<Thread>>,
}

/// One call of [`Team::run`], on its caller's stack.
struct Batch<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    callers_queue: Alone<Queue>,
    /// The seats whose queues may still have tasks, so that a thief need not try the others.
    unfinished: Alone<[AtomicU64; WORDS]>,
    /// How many words of that set are in use.
    words: usize,
}

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Alone<T>(T);

impl Team {
    pub fn new() -> Self {
        let seats = (0..SEATS).map(|_| Seat::default()).collect();
        Self { seats, free: Default::default(), closing: AtomicBool::new(false) }
    }

    /// Lets callers recruit a helper, whose thread is calling [`serve`](Self::serve) or soon will be.
    pub fn enlist(&self, helper: usize) {
        self.free[helper / 64].fetch_or(1 << (helper % 64), Release);
    }

    /// Calls `task`, which must not panic, with each number below `tasks`. It uses this thread and at most `helpers`
    /// others, which must be fewer than the tasks, and returns when all are done.
    pub fn run(&self, helpers: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let crew = self.recruit(helpers);
        let Some(last) = members(&crew).last() else { return (0..tasks).for_each(task) };
        let mut batch = Batch {
            task,
            callers_queue: Alone::default(),
            unfinished: Alone(crew.map(AtomicU64::new)),
            words: last / 64 + 1,
        };
        batch.unfinished.0[0] = AtomicU64::new(crew[0] | 1 << CALLER);

        // A thread starts on the same tasks in every run, and so finds their data in its cache.
        let threads = 1 + members(&crew).count();
        let first_task = |place: usize| (tasks * place).div_ceil(threads);
        for (place, seat) in std::iter::once(CALLER).chain(members(&crew)).enumerate() {
            self.queue(&batch, seat).fill(first_task(place), first_task(place + 1));
        }

        let offer = std::ptr::from_ref(&batch).cast_mut().cast();
        self.offer(&crew, offer);
        self.work(&batch, CALLER);
        for helper in members(&crew) {
            let mailbox = &self.seats[helper].mailbox;
            if mailbox.compare_exchange(offer, null_mut(), Relaxed, Relaxed).is_err() {
                wait_until(|| mailbox.load(Acquire).is_null());
            }
        }
        for (free, &recruited) in self.free.iter().zip(&crew).filter(|&(_, &recruited)| recruited != 0) {
            free.fetch_or(recruited, Release);
        }
    }

    /// Takes the first free helpers, so that the others sleep on.
    fn recruit(&self, mut wanted: usize) -> [u64; WORDS] {
        let mut crew = [0; WORDS];
        for (free, recruited) in self.free.iter().zip(&mut crew) {
            let left_free = |word: u64| (0..wanted.min(64)).fold(word, |rest, _| without_lowest_bit(rest));
            let take = |word| (word != 0).then(|| left_free(word));
            if let Ok(word) = free.fetch_update(AcqRel, Relaxed, take) {
                *recruited = word ^ left_free(word);
                wanted -= recruited.count_ones() as usize;
            }
            if wanted == 0 {
                break;
            }
        }
        crew
    }

    fn offer(&self, crew: &[u64; WORDS], batch: *mut ()) {
        let core = current_core().unwrap_or(usize::MAX);
        for helper in members(crew) {
            self.seats[helper].callers_core.store(core, Relaxed);
            self.seats[helper].mailbox.store(batch, Release);
        }
        // With the fence in `rest`: either the helper sees the offer, or this thread sees that it sleeps.
        fence(SeqCst);
        let mut woke_any = false;
        for seat in members(crew).map(|helper| &self.seats[helper]) {
            if seat.asleep.load(Relaxed) && seat.asleep.swap(false, Relaxed) {
                seat.wake();
                woke_any = true;
            }
        }
        if woke_any {
            // A helper that woke on this core has to run in order to leave it.
            thread::yield_now();
        }
    }

    /// A helper's life, until [`close`](Self::close).
    pub fn serve(&self, helper: usize) {
        let seat = &self.seats[helper];
        *seat.thread.lock().expect("nothing panics under this lock") = Some(thread::current());
        let is_called = || !seat.mailbox.load(Relaxed).is_null() || self.closing.load(Relaxed);
        let mut last_move = LastMove::default();
        while !self.closing.load(Relaxed) {
            if !stay_warm_until(is_called) {
                seat.rest(is_called);
                last_move = LastMove::default();
            }
            last_move.avoid(seat.callers_core.load(Relaxed));
            let accept = |offer: *mut ()| (!offer.is_null()).then_some(ACCEPTED);
            if let Ok(batch) = seat.mailbox.fetch_update(Acquire, Relaxed, accept) {
                // SAFETY: `run` does not return from an accepted offer until the mailbox is emptied below.
                self.work(unsafe { &*batch.cast::<Batch>() }, helper);
                seat.mailbox.store(null_mut(), Release);
            }
        }
    }

    /// Ends every helper's [`serve`](Self::serve).
    pub fn close(&self, helpers: usize) {
        self.closing.store(true, Relaxed);
        self.seats[1..=helpers].iter().for_each(Seat::wake);
    }

    /// Takes a seat's own tasks from the front, then its nearest neighbours' from the back.
    fn work(&self, batch: &Batch, own: usize) {
        let mut next = Some(own);
        while let Some(seat) = next {
            while let Some(task) = self.queue(batch, seat).claim(seat == own) {
                (batch.task)(task);
            }
            batch.unfinished.0[seat / 64].fetch_and(!(1 << (seat % 64)), Relaxed);
            next = batch.next_unfinished(own);
        }
    }

    fn queue<'a>(&'a self, batch: &'a Batch, seat: usize) -> &'a Queue {
        if seat == CALLER { &batch.callers_queue.0 } else { &self.seats[seat].queue }
    }
}

impl Seat {
    fn rest(&self, is_called: impl Fn() -> bool) {
        self.asleep.store(true, Relaxed);
        fence(SeqCst);
        if !is_called() {
            sleep();
        }
        self.asleep.store(false, Relaxed);
    }

    fn wake(&self) {
        self.thread.lock().expect("nothing panics under this lock").iter().for_each(Thread::unpark);
    }
}

impl Batch<'_> {
    /// The first seat from `own` on, and round again, that may have tasks.
    fn next_unfinished(&self, own: usize) -> Option<usize> {
        (own / 64..self.words).chain(0..own / 64).find_map(|word| {
            let from_own = self.unfinished.0[word].load(Relaxed).rotate_right(own as u32 % 64);
            (from_own != 0).then(|| word * 64 + (own + from_own.trailing_zeros() as usize) % 64)
        })
    }
}

fn without_lowest_bit(word: u64) -> u64 {
    word & word.wrapping_sub(1)
}

/// The seats in a set, ascending.
fn members(set: &[u64; WORDS]) -> impl Iterator<Item = usize> {
    set.iter().enumerate().flat_map(|(word, &bits)| {
        let rests = std::iter::successors(Some(bits), |&rest| Some(without_lowest_bit(rest)));
        rests.take_while(|&rest| rest != 0).map(move |rest| word * 64 + rest.trailing_zeros() as usize)
    })
}

/// A range of unclaimed tasks: the first in the low half, the end in the high.
#[derive(Default)]
struct Queue(AtomicU64);

impl Queue {
    fn fill(&self, first: usize, end: usize) {
        self.0.store(first as u64 | (end as u64) << 32, Relaxed);
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let ends = |queue: u64| (queue as u32 as usize, (queue >> 32) as usize);
        let shorten = |queue| {
            let (first, end) = ends(queue);
            (first < end).then(|| if from_front { queue + 1 } else { queue - (1 << 32) })
        };
        let (first, end) = ends(self.0.fetch_update(Relaxed, Relaxed, shorten).ok()?);
        Some(if from_front { first } else { end - 1 })
    }
}
