//! Finds the greatest elements of each line.

use crate::costs;
use std::cmp::Ordering;
use tilerun_sdk::{Cycles, Element, Fields, Input, Output, Result, Target, Vertex, VertexKind, Worker, ensure, f16};

tilerun_sdk::register!(vertices: TopK<f32>, TopK<f16>, TopK<i32>, TopK<i64>);

/// Gives the first k elements of each line in order of size, and their places.
#[derive(Fields)]
struct TopK<T: Element> {
    /// `[lines.., length]`
    x: Input<T>,
    /// `[lines.., k]`
    values: Output<T>,
    /// The same shape.
    places: Output<i64>,
    /// Whether the greatest comes first, and not the least.
    largest: bool,
}

impl<T: Element> TopK<T> {
    /// A line's length, and k.
    fn sizes(&self) -> [usize; 2] {
        [self.x.shape(), self.values.shape()].map(|shape| shape.last().copied().unwrap_or(0))
    }

    /// How many candidates are gathered before all but the best are dropped.
    fn room(&self) -> usize {
        2 * self.sizes()[1] + 32
    }
}

fn is_greater<T: Element>(a: T, b: T) -> bool {
    match a.partial_cmp(&b) {
        Some(order) => order.is_gt(),
        None => b.partial_cmp(&b).is_some(),
    }
}

/// Moves the first k of `places` to the front: all in order, or else only the last of them.
fn bring_forward(places: &mut [u32], k: usize, in_order: bool, precedes: &dyn Fn(u32, u32) -> bool) {
    let order = |&a: &u32, &b: &u32| match () {
        () if precedes(a, b) => Ordering::Less,
        () if precedes(b, a) => Ordering::Greater,
        () => a.cmp(&b),
    };
    let (before, ..) = places.select_nth_unstable_by(k - 1, order);
    if in_order {
        before.sort_unstable_by(order);
    }
}

impl<T: Element> Vertex for TopK<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popnn::TopK<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let [length, k] = self.sizes();
        let fits = (1..=length).contains(&k) && self.x.len() / length * k == self.values.len();
        let shapes = [self.x.shape(), self.values.shape(), self.places.shape()];
        ensure!(fits && shapes[1] == shapes[2], "x, values and places cannot have the shapes {shapes:?}");
        let candidates = &mut worker.scratch::<u32>()[..self.room()];
        let precedes = |a: T, b: T| if self.largest { is_greater(a, b) } else { is_greater(b, a) };
        let results = self.values.chunks_exact_mut(k).zip(self.places.chunks_exact_mut(k));
        for (line, (values, places)) in self.x.chunks_exact(length).zip(results) {
            let by_place = |a: u32, b: u32| precedes(line[a as usize], line[b as usize]);
            let mut count = 0;
            let mut to_beat = None;
            for (place, &element) in line.iter().enumerate() {
                if to_beat.is_none_or(|to_beat| precedes(element, to_beat)) {
                    candidates[count] = place as u32;
                    count += 1;
                    if count == candidates.len() {
                        bring_forward(candidates, k, false, &by_place);
                        to_beat = Some(line[candidates[k - 1] as usize]);
                        count = k;
                    }
                }
            }
            bring_forward(&mut candidates[..count], k, true, &by_place);
            for ((value, place), &chosen) in values.iter_mut().zip(places).zip(&*candidates) {
                *value = line[chosen as usize];
                *place = chosen.into();
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let [length, k] = self.sizes();
        Cycles::new(costs::scalar_loop(target, self.x.len() / length.max(1), costs::selection(length, k)))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.room() * size_of::<u32>()
    }
}
