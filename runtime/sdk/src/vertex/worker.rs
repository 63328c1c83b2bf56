//! What a running vertex knows of its surroundings.

use crate::{Element, Isa, Target};
use std::ops::Range;
use tilerun_abi::VertexCall;

/// The worker that a vertex runs on.
pub struct Worker<'a> {
    id: usize,
    count: usize,
    target: &'a Target,
    scratch: &'a mut [u8],
    tag: &'a mut u64,
}

impl<'a> Worker<'a> {
    /// # Safety
    /// The call's scratch memory must be initialised, and used by nothing else for `'a`.
    #[inline]
    pub(crate) unsafe fn new(call: &VertexCall<'a>, target: &'a Target) -> Self {
        // SAFETY: the caller's promise.
        let (scratch, tag) = unsafe {
            let scratch = &mut *call.scratch;
            (std::slice::from_raw_parts_mut(scratch.bytes, scratch.len), &mut scratch.tag)
        };
        Self { id: call.worker as usize, count: call.workers as usize, target, scratch, tag }
    }

    /// Which of a multi-vertex's workers this is; 0 for other kinds.
    #[inline]
    pub fn id(&self) -> usize {
        self.id
    }

    /// How many calls share the vertex: the tile's workers for a multi-vertex, else 1.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// This worker's part of `elements` elements of type `T`, in whole 64-bit vectors: see [`divide_work`].
    pub fn share<T: Element>(&self, elements: usize) -> Range<usize> {
        divide_work(elements, Target::vector_width(T::DTYPE), self.id, self.count)
    }

    /// The target that the program was planned for.
    #[inline]
    pub fn target(&self) -> &'a Target {
        self.target
    }

    /// The instruction set to compute with.
    #[inline]
    pub fn isa(&self) -> Isa {
        self.target.simd
    }

    /// This thread's working memory: at least [`Vertex::scratch_bytes`](crate::Vertex::scratch_bytes), aligned to 64
    /// bytes, holding whatever was left there. It is not tile memory, and is not counted.
    #[inline]
    pub fn scratch<T: Element>(&mut self) -> &mut [T] {
        self.tagged_scratch().0
    }

    /// [`scratch`](Self::scratch), and a tag to say what it holds, so that the next vertex need not pack it again.
    ///
    /// The tag is zero unless the thread's last vertex was of this type and in this superstep. Then both are as that
    /// one left them.
    #[inline]
    pub fn tagged_scratch<T: Element>(&mut self) -> (&mut [T], &mut u64) {
        (bytemuck::pod_align_to_mut(self.scratch).1, self.tag)
    }
}

/// The elements that `worker` of `workers` takes: whole vectors, the first workers one more than the rest, and to the
/// last worker also the elements left over. So no two workers write to one word.
pub fn divide_work(elements: usize, vector_width: usize, worker: usize, workers: usize) -> Range<usize> {
    let vectors = elements / vector_width;
    let start = |worker: usize| (worker * (vectors / workers) + worker.min(vectors % workers)) * vector_width;
    start(worker)..if worker + 1 == workers { elements } else { start(worker + 1) }
}

#[cfg(test)]
mod tests {
    use super::divide_work;

    fn vectors(elements: usize, width: usize) -> [usize; 6] {
        std::array::from_fn(|worker| divide_work(elements, width, worker, 6).len() / width)
    }

    #[test]
    fn workers_take_whole_vectors_and_the_last_takes_the_rest() {
        assert_eq!(vectors(283, 4), [12, 12, 12, 12, 11, 11]);
        assert_eq!(vectors(5, 2), [1, 1, 0, 0, 0, 0]);
        assert_eq!(divide_work(283, 4, 5, 6), 236..283);
    }

    #[test]
    fn shares_follow_the_definition_at_any_length() {
        for count in (0..200).chain([98_298, 98_299, 900_003, 1 << 40]) {
            assert_eq!(vectors(count * 4 + 3, 4), std::array::from_fn(|worker| (count + 5 - worker) / 6));
        }
    }
}
