//! Programs and sessions kept for the shapes that were used last.

use crate::{Program, Result, Session, engine::ForkSafeLock};

/// Idle sessions are dropped, the least recently used first, while their memory adds up to more than this.
const IDLE_BYTES: usize = 256 << 20;

/// A bounded cache of programs, one for each key, and of sessions to run them. The key is usually the inputs' shapes.
///
/// Any number of threads may use it at once, and each gets a session of its own. Give the programs the same
/// [`Constant`](crate::Constant)s, and they hold one copy of the weights between them.
pub struct SessionCache<K> {
    capacity: usize,
    /// The most recently used is the last.
    entries: ForkSafeLock<Vec<Entry<K>>>,
}

struct Entry<K> {
    key: K,
    program: Program,
    #[allow(clippy::vec_box, reason = "a session is large, and moves in and out on every call")]
    idle: Vec<Box<Session>>,
    /// Whether one of its sessions has been lent.
    has_run: bool,
}

impl<K: Eq + Clone> SessionCache<K> {
    /// A cache of at most `capacity` programs, and at least one.
    pub fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(1), entries: ForkSafeLock::default() }
    }

    /// The program for `key`. If there is none, `compile` makes it, and the least recently used may make way.
    pub fn program(&self, key: &K, compile: impl FnOnce() -> Result<Program>) -> Result<Program> {
        if let Some(program) = self.with_entry(key, |entry| entry.program.clone()) {
            return Ok(program);
        }
        let program = compile()?;
        // Dropped after the lock is released.
        let _evicted = self.entries.with(|entries| {
            // Another thread may have compiled it meanwhile.
            if entries.iter().all(|entry| entry.key != *key) {
                entries.push(Entry { key: key.clone(), program: program.clone(), idle: Vec::new(), has_run: false });
            }
            (entries.len() > self.capacity).then(|| entries.remove(0))
        });
        Ok(program)
    }

    /// Lends `work` a session of the [`program`](Self::program) for `key`. It is new, with none of its inputs given,
    /// or as an earlier call left it: so set or bind every input.
    pub fn with_session<R>(
        &self,
        key: &K,
        compile: impl FnOnce() -> Result<Program>,
        work: impl FnOnce(&mut Session) -> Result<R>,
    ) -> Result<R> {
        let mut session = match self.with_entry(key, |entry| entry.idle.pop()).flatten() {
            Some(session) => session,
            None => {
                let program = self.program(key, compile)?;
                let predecessor = self.take_least_recent_session(key);
                self.drop_idle_sessions();
                Box::new(Session::without_inputs(&program, predecessor)?)
            }
        };
        let outcome = work(&mut session);
        let mut returned = Some(session);
        self.with_entry(key, |entry| {
            entry.idle.extend(returned.take());
            entry.has_run = true;
        });
        outcome
    }

    /// Finds an entry, and makes it the most recently used.
    fn with_entry<R>(&self, key: &K, action: impl FnOnce(&mut Entry<K>) -> R) -> Option<R> {
        self.entries.with(|entries| {
            let place = entries.iter().rposition(|entry| entry.key == *key)?;
            entries[place..].rotate_left(1);
            entries.last_mut().map(action)
        })
    }

    /// If `key` has never run, the idle session that was used longest ago, for its memory to be taken over. So calls that
    /// each have a new key share one arena, and the keys that keep coming soon have their own again.
    fn take_least_recent_session(&self, key: &K) -> Option<Box<Session>> {
        self.with_entry(key, |entry| entry.has_run).filter(|&has_run| !has_run)?;
        self.entries.with(|entries| entries.iter_mut().find_map(|entry| entry.idle.pop()))
    }

    fn drop_idle_sessions(&self) {
        let _dropped = self.entries.with(|entries| {
            let mut bytes = 0;
            let mut dropped = Vec::new();
            for entry in entries.iter_mut().rev() {
                bytes += entry.idle.iter().map(|session| session.arena_bytes()).sum::<usize>();
                if bytes > IDLE_BYTES {
                    dropped.append(&mut entry.idle);
                }
            }
            dropped
        });
    }
}
