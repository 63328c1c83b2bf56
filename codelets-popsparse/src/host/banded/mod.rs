//! The product for matrices whose columns are used many times: pruned weights and blocks.
//!
//! A tile is a *chunk* of rows by a *strip* of the dense operand's columns. It walks the sparse operand's columns in
//! *bands*, and packs each band of its strip into a *panel* that stays in the L1 or L2 cache. Within a band, *lines*
//! (single rows, or four rows of a block) are sorted by length, so that the CPU predicts every loop's end, and rows of
//! like length run side by side in a *group*, which hides the latency of their sums. A short row is padded with entries
//! that point at a row of zeros after the panel, so padding never touches the operand.
//!
//! Each sum takes its terms in ascending column order, whatever the layout.

mod encode;
mod kernel;

pub use encode::Banded;
pub use kernel::Multiply;

/// The rows in a line of a matrix whose block is a multiple of this.
pub const BLOCK_LINE: usize = 4;

/// Entries hold their panel row's offset in 16 bits, in units of this many floats: the most that x86 scales for free.
const OFFSET_UNIT: usize = 2;

/// The rows whose sums a kernel keeps in registers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Group {
    #[default]
    Two,
    Four,
    /// One line of a block, whose rows share each load from the panel.
    Block,
}

impl Group {
    /// The lines in a group.
    pub const fn lines(self) -> usize {
        match self {
            Self::Block => 1,
            Self::Two => 2,
            Self::Four => 4,
        }
    }

    /// The rows in a line.
    pub const fn height(self) -> usize {
        if matches!(self, Self::Block) { BLOCK_LINE } else { 1 }
    }

    /// The most vectors in a strip. The sums get half of the registers: with more, the compiler spills some.
    pub const fn max_vectors(self, registers: usize) -> usize {
        registers / 2 / (self.lines() * self.height())
    }
}

/// How a product is cut up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Layout {
    pub group: Group,
    /// The columns in a strip: a whole number of vectors.
    pub strip: usize,
    /// The columns of the sparse operand in a band.
    pub band: usize,
}

impl Layout {
    /// The most rows in a chunk.
    pub const MAX_CHUNK: usize = 1 << 15;

    /// The longest band that 16-bit offsets reach.
    pub const fn max_band(strip: usize) -> usize {
        u16::MAX as usize * OFFSET_UNIT / strip
    }

    /// The floats that a tile needs: the panel, its row of zeros, and the sums of `rows` rows and of a spare line.
    pub const fn scratch_len(&self, rows: usize) -> usize {
        (self.band + 1 + rows + BLOCK_LINE) * self.strip
    }

    /// The most words that a matrix with this many columns, values and chunks is encoded in.
    pub fn max_words(&self, columns: usize, values: usize, chunks: usize) -> usize {
        // Sorted lines waste at most the length of a band's longest line for each further line of a group.
        values + (self.group.lines() - 1) * values.min(columns * chunks)
    }
}
