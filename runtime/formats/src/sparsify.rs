//! Sparse matrices made from dense ones, by dropping zeros or by pruning.

use crate::{
    element::{Buffer, Elements},
    layout, memory,
};
use tilerun_model::{Array, DType, Pattern, Result, bail, ensure, limits};

/// A sparse matrix in blocks of side `block`: a dense one without its zeros, or a sparse one of single elements
/// regrouped. A block with any entry is kept whole.
pub fn to_sparse(array: &Array, block: usize) -> Result<Array> {
    match array.outline().pattern().map(|pattern| pattern.view()) {
        None => drop_zeros(array, block),
        Some(pattern) if pattern.block() == block => Ok(array.clone()),
        Some(pattern) if pattern.block() == 1 => layout::to_blocks(pattern, array.values(), block),
        Some(pattern) => bail!("a matrix in blocks of {} cannot be regrouped into blocks of {block}", pattern.block()),
    }
}

/// Keeps the blocks that hold anything but zeros.
pub(crate) fn drop_zeros(dense: &Array, block: usize) -> Result<Array> {
    Blocks::new(dense, block)?.select(|weight| weight != 0)
}

/// Keeps the `share` of the blocks with the largest sum of magnitudes; of equal ones, the first.
pub(crate) fn prune(dense: &Array, block: usize, share: f64) -> Result<Array> {
    const DIGIT: u32 = 16;

    let blocks = Blocks::new(dense, block)?;
    let [rows, cols] = blocks.grid();
    // Radix selection finds the lightest weight kept, a digit at a time, without storing the weights.
    let mut lightest = 0;
    let mut ties = ((rows * cols) as f64 * share).round() as usize;
    for shift in (0..u64::BITS).step_by(DIGIT as usize).rev() {
        let mut counts = vec![0; 1 << DIGIT];
        for row in 0..rows {
            for column in 0..cols {
                let digit = (blocks.weight(row, column) ^ lightest) >> shift;
                if let Some(count) = counts.get_mut(digit as usize) {
                    *count += 1;
                }
            }
        }
        let mut digit = counts.len() - 1;
        while counts[digit] < ties {
            ties -= counts[digit];
            digit -= 1;
        }
        lightest |= (digit as u64) << shift;
    }
    blocks.select(|weight| {
        let tie = weight == lightest && ties > 0;
        ties -= usize::from(tie);
        tie || weight > lightest
    })
}

/// A dense matrix seen as square blocks.
struct Blocks<'a> {
    elements: Elements<'a>,
    shape: [usize; 2],
    block: usize,
}

impl<'a> Blocks<'a> {
    fn new(dense: &'a Array, block: usize) -> Result<Self> {
        let &[rows, cols] = dense.outline().shape() else {
            bail!("a sparse tensor has 2 dimensions, but the shape is {:?}", dense.outline().shape())
        };
        Pattern::check_block([rows, cols], block)?;
        Ok(Self { elements: Elements::of(dense.values()), shape: [rows, cols], block })
    }

    fn grid(&self) -> [usize; 2] {
        self.shape.map(|size| size / self.block)
    }

    /// The bits of a block's sum of magnitudes, which order as the sums do. NaN is heaviest, so it is never hidden.
    #[inline]
    fn weight(&self, row: usize, column: usize) -> u64 {
        let mut sum = 0.0;
        let mut whole_sum = 0u64;
        let is_int64 = self.elements.dtype == DType::Int64;
        for row in row * self.block..(row + 1) * self.block {
            let start = row * self.shape[1] + column * self.block;
            for at in start..start + self.block {
                if is_int64 {
                    whole_sum = whole_sum.saturating_add((self.elements.bits(at) as i64).unsigned_abs());
                } else {
                    sum += self.elements.value(at).abs();
                }
            }
        }
        if is_int64 { whole_sum } else { f64::abs(sum).to_bits() }
    }

    fn select(&self, mut keep: impl FnMut(u64) -> bool) -> Result<Array> {
        let [rows, cols] = self.grid();
        let mut offsets = memory::zeroed(rows + 1)?;
        let mut columns = Vec::new();
        for (row, end) in offsets[1..].iter_mut().enumerate() {
            for column in (0..cols).filter(|&column| keep(self.weight(row, column))) {
                memory::push(&mut columns, column as u32)?;
            }
            ensure!(columns.len() <= limits::BLOCKS, "a sparse tensor holds at most {} blocks", limits::BLOCKS);
            *end = columns.len() as u32;
        }
        columns.shrink_to_fit();
        let pattern = Pattern::new(self.shape, self.block, offsets, columns)?;
        let mut values = Buffer::zeroed(self.elements.dtype, pattern.view().value_count())?;
        layout::entries(pattern.view())
            .for_each(|(row, column, at)| values.set(at, self.elements.bits(row * self.shape[1] + column)));
        Array::sparse(pattern, values)
    }
}
