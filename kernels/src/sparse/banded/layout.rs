//! How the banded kernel cuts a product up.

/// The rows in a line of a matrix whose block is a multiple of this.
pub const BLOCK_LINE: usize = 4;

/// Entries hold their panel row's offset in 16 bits, in units of this many floats: the most that x86 scales for free.
pub const OFFSET_UNIT: usize = 2;

/// The rows whose sums a kernel keeps in registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Two,
    Four,
    /// One line of a block, whose rows share each load from the panel.
    Block,
}

impl Group {
    /// The lines in a group.
    #[inline]
    pub const fn lines(self) -> usize {
        match self {
            Self::Block => 1,
            Self::Two => 2,
            Self::Four => 4,
        }
    }

    /// The rows in a line.
    #[inline]
    pub const fn height(self) -> usize {
        if matches!(self, Self::Block) { BLOCK_LINE } else { 1 }
    }

    /// The most vectors in a strip. The sums get half of the registers: with more, the compiler spills some.
    pub const fn max_vectors(self, registers: usize) -> usize {
        registers / 2 / (self.lines() * self.height())
    }
}

/// The shape of a panel and of the sums in registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Banding {
    pub group: Group,
    /// The most columns in a strip: a whole number of vectors.
    pub strip: usize,
    /// The columns of the sparse operand in a band.
    pub band: usize,
}

impl Banding {
    /// The most rows in a chunk.
    pub const MAX_CHUNK: usize = 1 << 15;

    /// Bands of equal length across `columns`, whose panel takes at most `panel_bytes`.
    pub fn filling(panel_bytes: usize, group: Group, strip: usize, columns: usize) -> Self {
        let longest = (panel_bytes / size_of::<f32>() / strip).clamp(2, Self::max_band(strip));
        Self { group, strip, band: columns.div_ceil(columns.div_ceil(longest).max(1)).max(2) }
    }

    /// The longest band that 16-bit offsets reach.
    pub const fn max_band(strip: usize) -> usize {
        u16::MAX as usize * OFFSET_UNIT / strip
    }

    /// The floats that a tile needs: the panel, its row of zeros, and the sums of `rows` rows and of each chunk's spare line.
    #[inline]
    pub const fn scratch_len(&self, rows: usize, chunks: usize) -> usize {
        (self.band + 1 + rows + chunks * BLOCK_LINE) * self.strip
    }

    /// The bands of a matrix with this many columns.
    #[inline]
    pub fn bands(&self, columns: usize) -> usize {
        columns.div_ceil(self.band).max(1)
    }

    /// The most words that a matrix with this many columns, values and chunks is packed in.
    pub fn max_words(&self, columns: usize, values: usize, chunks: usize) -> usize {
        // Sorted lines waste at most the length of a band's longest line for each further line of a group.
        values + (self.group.lines() - 1) * values.min(columns * chunks)
    }
}
