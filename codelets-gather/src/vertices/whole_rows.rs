//! The gather and its gradient along the last dimension: worker vertices over whole rows. Every index is checked.

use super::positions::Index;
use std::fmt::Display;
use tilerun_sdk::{
    Bool, Cycles, Element, Error, Fields, Float, Input, Output, Result, Strided, Target, Vertex, Worker, ensure, f16,
    simd::{self, Kernel, Simd},
};

macro_rules! register_for {
    ($($index:ty),*) => {
        tilerun_sdk::register!(vertices: $(
            FastGather<f32, $index>, FastGather<f16, $index>, FastGatherGrad<f32, $index>, FastGatherGrad<f16, $index>
        ),*);
    };
}
register_for!(i32, i16, u32);
// Other types are gathered by their positions, which spares a vertex type for each pair of types.
tilerun_sdk::register!(vertices:
    FastGather<i32, u32>, FastGather<i16, u32>, FastGather<u32, u32>, FastGather<u16, u32>,
    FastGather<i8, u32>, FastGather<u8, u32>, FastGather<i64, u32>, FastGather<f64, u32>, FastGather<Bool, u32>,
);

/// Instructions to start a row.
const ROW_INSTRUCTIONS: usize = 10;
const CACHE_LINE: usize = 64;

#[cold]
fn out_of_range(index: impl Display, size: usize) -> Error {
    Error::new(format_args!("index {index} is out of range for a last dimension of {size}"))
}

/// The rows of `wide`, `[rows, size]`, if the other two are both `[rows, count]`.
fn check_rows(wide: &[usize], indices: &[usize], narrow: &[usize]) -> Result<usize> {
    let fits = wide.len() == 2 && indices.len() == 2 && wide[0] == indices[0] && narrow == indices;
    ensure!(fits, "indices of shape {indices:?} cannot pick {narrow:?} from {wide:?}");
    Ok(wide[0])
}

fn row_cycles(target: &Target, indices: &[usize], each: usize) -> Cycles {
    let rows = indices.first().copied().unwrap_or(0);
    Cycles::instructions(target, (ROW_INSTRUCTIONS * rows + each * indices.iter().product::<usize>()) as u64)
}

/// Sets `result[i][j]` to `data[i][indices[i][j]]`.
#[derive(Fields)]
struct FastGather<T: Element, I: Index> {
    /// `[rows, size]`, each row contiguous.
    data: Strided<Input<T>>,
    /// `[rows, count]`, each row contiguous.
    indices: Strided<Input<I>>,
    /// `[rows, count]`, each row contiguous.
    result: Strided<Output<T>>,
}

impl<T: Element, I: Index> Vertex for FastGather<T, I> {
    fn name() -> String {
        format!("gather::FastGatherVertex<{},{}>", T::DTYPE.c_name(), I::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let rows = check_rows(self.data.shape(), self.indices.shape(), self.result.shape())?;
        let data = self.data.view();
        let indices = self.indices.view();
        let mut result = self.result.view_mut();
        (0..rows).try_for_each(|row| {
            let next = if row + 1 < rows { data.row(row + 1) } else { &[] };
            gather_row(data.row(row), next, indices.row(row), result.row(row))
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        row_cycles(target, self.indices.shape(), 3)
    }
}

/// Scattered reads defeat the CPU's prefetcher, so this asks for the `next` row, a little with each batch of indices.
fn gather_row<T: Element, I: Index>(data: &[T], next: &[T], indices: &[I], result: &mut [T]) -> Result<()> {
    const BATCH: usize = 16;
    let (batches, rest) = indices.as_chunks::<BATCH>();
    let (results, last) = result.as_chunks_mut::<BATCH>();
    let mut lines = next.chunks(CACHE_LINE / size_of::<T>());
    // With fewer than two indices a line, too many of the lines fetched would never be read.
    let lines_each = if 2 * lines.len() <= indices.len() { lines.len().div_ceil(batches.len().max(1)) } else { 0 };
    for (indices, result) in batches.iter().zip(results) {
        lines.by_ref().take(lines_each).for_each(|line| simd::prefetch(line.as_ptr()));
        pick(data, indices, result)?;
    }
    pick(data, rest, last)
}

#[inline(always)]
fn pick<T: Element, I: Index>(data: &[T], indices: &[I], result: &mut [T]) -> Result<()> {
    for (&index, result) in indices.iter().zip(result) {
        *result = *data.get(index.position()).ok_or_else(|| out_of_range(index, data.len()))?;
    }
    Ok(())
}

/// Sets `result[i][k]` to the sum of the `grad[i][j]` whose `indices[i][j]` is k. Sums in `float`, and rounds once.
#[derive(Fields)]
struct FastGatherGrad<T: Float, I: Index> {
    /// `[rows, count]`, each row contiguous.
    grad: Strided<Input<T>>,
    /// `[rows, count]`, each row contiguous.
    indices: Strided<Input<I>>,
    /// `[rows, size]`, each row contiguous.
    result: Strided<Output<T>>,
}

impl<T: Float, I: Index> Vertex for FastGatherGrad<T, I> {
    fn name() -> String {
        format!("gather::FastGatherGradVertex<{},{}>", T::DTYPE.c_name(), I::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let rows = check_rows(self.result.shape(), self.indices.shape(), self.grad.shape())?;
        let isa = worker.isa();
        let size = self.result.shape()[1];
        let grad = self.grad.view();
        let indices = self.indices.view();
        let mut result = self.result.view_mut();
        let sums = &mut worker.scratch::<f32>()[..size];
        for row in 0..rows {
            sums.fill(0.0);
            for (&index, grad) in indices.row(row).iter().zip(grad.row(row)) {
                *sums.get_mut(index.position()).ok_or_else(|| out_of_range(index, size))? += grad.to_f32();
            }
            simd::dispatch(isa, Round { sums, result: result.row(row) });
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // One store zeroes a vector. An element costs what it does to gather, and one more to load its sum.
        let zeroing = self.result.len().div_ceil(Target::vector_width(T::DTYPE));
        Cycles::instructions(target, zeroing as u64) + row_cycles(target, self.indices.shape(), 4)
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.result.shape().last().map_or(0, |size| size * size_of::<f32>())
    }
}

struct Round<'a, T> {
    sums: &'a [f32],
    result: &'a mut [T],
}

impl<T: Float> Kernel for Round<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        simd::convert(simd, self.sums, self.result);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_sdk::{Isa, testing::Harness};

    fn check<T: Float, I: Index + TryFrom<usize, Error: std::fmt::Debug>>() {
        let mut rng = fastrand::Rng::with_seed(1);
        for isa in Isa::available().flat_map(|isa| [isa; 20]) {
            let mut target = Target::preset("mk2").unwrap();
            target.simd = isa;
            let rows = rng.usize(..4);
            let size = rng.usize(1..70);
            let count = rng.usize(..70);
            let positions: Vec<_> = (0..rows * count).map(|_| rng.usize(..size)).collect();
            let indices: Vec<_> = positions.iter().map(|&position| I::try_from(position).unwrap()).collect();
            let data: Vec<_> = (0..rows * size).map(|_| T::from_f32(rng.f32())).collect();
            let places = positions.iter().enumerate().map(|(at, position)| at / count * size + position);
            let gathered: Vec<_> = places.clone().map(|place| data[place]).collect();
            let mut sums = vec![0.0; data.len()];
            places.zip(&gathered).for_each(|(place, value)| sums[place] += value.to_f32());

            let run = |vertex: Harness, width: usize| {
                let vertex = vertex.target(target.clone()).shaped("indices", &[rows, count], &indices);
                let mut vertex = vertex.shaped("result", &[rows, width], &vec![T::from_f32(9.0); rows * width]);
                vertex.run().unwrap();
                vertex.read::<T>("result")
            };
            assert_eq!(run(Harness::new::<FastGather<T, I>>().shaped("data", &[rows, size], &data), count), gathered);
            let gradient = run(Harness::new::<FastGatherGrad<T, I>>().shaped("grad", &[rows, count], &gathered), size);
            assert_eq!(gradient, sums.into_iter().map(T::from_f32).collect::<Vec<_>>());
        }
    }

    #[test]
    fn both_passes_match_a_plain_loop() {
        check::<f32, i32>();
        check::<f32, i16>();
        check::<f32, u32>();
        check::<f16, i32>();
        check::<f16, i16>();
        check::<f16, u32>();
    }

    #[test]
    fn an_index_out_of_range_is_named() {
        // Taken as unsigned, -1 would fall inside these rows.
        let wide = vec![0f32; 70_000];
        let mut indices = [0i16; 19];
        indices[5] = -1;
        let forward = Harness::new::<FastGather<f32, i16>>().shaped("data", &[1, 70_000], &wide);
        let backward = Harness::new::<FastGatherGrad<f32, i16>>().shaped("result", &[1, 70_000], &wide);
        for (vertex, narrow) in [(forward, "result"), (backward, "grad")] {
            let mut vertex = vertex.shaped("indices", &[1, 19], &indices).shaped(narrow, &[1, 19], &[0f32; 19]);
            assert_eq!(vertex.run().unwrap_err().to_string(), "index -1 is out of range for a last dimension of 70000");
            assert!(vertex.cycles().unwrap() >= 6 * (10 + 3 * 19));
        }
    }
}
