//! Picks values by byte offset.

use tilerun_sdk::{
    Cycles, DType, Fields, Float, Input, Output, Result, Target, Vertex, VertexKind, Worker, bail, ensure, f16,
};

tilerun_sdk::register!(vertices: Gather<f32>, Gather<f16>);

/// Sets each element of `out` to the value at its offset.
#[derive(Fields)]
pub(crate) struct Gather<T: Float> {
    /// What to pick from.
    values: Input<T>,
    /// For each element of `out`, the byte at which its value starts.
    offsets: Input<u16>,
    /// The picked values.
    out: Output<T>,
    /// The elements in the whole vectors that every worker takes, plus those after the last whole vector.
    num_indices: usize,
    /// A bit for each worker that takes one vector more.
    worker_offsets: u32,
}

impl<T: Float> Gather<T> {
    const WIDTH: usize = Target::vector_width(T::DTYPE);

    /// The whole vectors that the first `workers` workers take.
    fn vectors(&self, workers: usize) -> usize {
        let extra = u64::from(self.worker_offsets) & ((1 << workers) - 1);
        (self.num_indices / Self::WIDTH).saturating_mul(workers) + extra.count_ones() as usize
    }
}

impl<T: Float> Vertex for Gather<T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popsparse::SparseGatherElementWise<{}>", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let start = |worker: usize| self.vectors(worker).saturating_mul(Self::WIDTH);
        let len = start(worker.count()).saturating_add(self.num_indices % Self::WIDTH);
        let offsets = self.offsets.len();
        let out = self.out.len();
        ensure!(
            offsets == len && out == len,
            "the workers take {len} elements, but there are {offsets} offsets and {out} outputs"
        );
        let end = if worker.id() + 1 == worker.count() { len } else { start(worker.id() + 1) };
        for index in start(worker.id())..end {
            let offset = usize::from(self.offsets[index]);
            match self.values.get(offset / size_of::<T>()) {
                Some(&value) if offset % size_of::<T>() == 0 => self.out[index] = value,
                _ => bail!("none of the {} values starts at byte {offset}", self.values.len()),
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let (setup, vector, tails): (_, _, &[u64]) =
            if T::DTYPE == DType::Float { (2, 3, &[0, 5]) } else { (3, 5, &[0, 10, 10, 14]) };
        let tail = tails[self.num_indices % Self::WIDTH];
        let work = match self.vectors(target.workers).div_ceil(target.workers) as u64 {
            0 => tail,
            // The worker that takes the tail has a vector fewer than the busiest.
            vectors => setup + vectors.saturating_mul(vector) + tail.saturating_sub(vector),
        };
        Cycles::new(18) + Cycles::instructions(target, 23 + work)
    }
}
