//! How the weights are packed: in panels of a few vectors of filters, each with a row for every tap of every channel.

use super::{block, winograd};
use crate::matrix::Matrix;
use std::{fmt, ops::Range};
use tilerun_model::{DType, Float, Isa};
use tilerun_simd::{Kernel, Registers, Simd, dispatch};

/// How a convolution is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Each window times the weights.
    Direct,
    /// The same weights, for a result of one pixel and windows of one tap.
    Streamed,
    /// For filters that each read the channel of their own number.
    Depthwise,
    /// Winograd's method for 3×3 windows of floats with no stride, in squares of outputs whose side is 2 or 4. The
    /// channels must make whole vectors.
    Winograd(usize),
}

impl Method {
    const ALL: [Self; 5] = [Self::Direct, Self::Depthwise, Self::Winograd(2), Self::Winograd(4), Self::Streamed];

    /// The number that stands for it in a vertex's field.
    pub fn code(self) -> u32 {
        Self::ALL.iter().position(|&known| known == self).expect("a square's side is 2 or 4") as u32
    }

    /// The method with this [`code`](Self::code).
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.get(code as usize).copied()
    }

    /// The side of the squares of outputs that are computed together.
    pub fn grain(self) -> usize {
        if let Self::Winograd(side) = self { side } else { 1 }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => f.write_str("packed panels, channels last,"),
            Self::Streamed => f.write_str("streamed panels"),
            Self::Depthwise => f.write_str("depthwise, channels last,"),
            Self::Winograd(side) => write!(f, "Winograd's {side}×{side} squares, channels last,"),
        }
    }
}

/// All that the packed weights depend on, besides their values.
#[derive(Debug, Clone, Copy)]
pub struct Form {
    /// What will multiply them.
    pub method: Method,
    /// All the filters.
    pub filters: usize,
    /// Those that one filter reads.
    pub channels: usize,
    /// The weights that a filter has for one channel.
    pub taps: usize,
    registers: Registers,
    panels: usize,
}

impl Form {
    /// The form of `[filters, channels, taps]` for a token with these registers.
    pub fn new(method: Method, [filters, channels, taps]: [usize; 3], registers: Registers) -> Self {
        let vectors = filters.div_ceil(registers.lanes);
        let widest = if method == Method::Depthwise { 1 } else { block::widest(registers.count) };
        let fewest = vectors.div_ceil(widest);
        // An even number of panels shares out better, but is not worth narrow ones.
        let even = fewest.next_multiple_of(2);
        let panels = if widest > 2 && vectors / even >= widest - 1 { even } else { fewest };
        Self { method, filters, channels, taps, registers, panels }
    }

    pub(super) fn suits<S: Simd>(&self) -> bool {
        let has_whole_vectors = self.channels.is_multiple_of(S::LANES);
        let suits_method = !matches!(self.method, Method::Winograd(_)) || has_whole_vectors && self.taps == 9;
        [self.registers.lanes, self.registers.count] == [S::LANES, S::REGISTERS] && suits_method
    }

    /// How many panels there are.
    pub fn panels(&self) -> usize {
        self.panels
    }

    /// The rows of a panel.
    pub fn depth(&self) -> usize {
        self.channels * if let Method::Winograd(side) = self.method { (side + 2).pow(2) } else { self.taps }
    }

    #[inline(always)]
    fn first_vector(&self, panel: usize) -> usize {
        self.filters.div_ceil(self.registers.lanes) * panel / self.panels
    }

    #[inline(always)]
    pub(super) fn vectors_of(&self, panel: usize) -> Range<usize> {
        self.first_vector(panel)..self.first_vector(panel + 1)
    }

    /// The filters that some panels hold.
    pub fn filters_of(&self, panels: Range<usize>) -> Range<usize> {
        let edge = |panel| self.filters.min(self.first_vector(panel) * self.registers.lanes);
        edge(panels.start)..edge(panels.end)
    }

    /// Where a panel starts among the packed elements.
    #[inline(always)]
    pub fn panel_start(&self, panel: usize) -> usize {
        self.first_vector(panel) * self.registers.lanes * self.depth()
    }

    /// The elements of all the panels.
    #[expect(clippy::len_without_is_empty, reason = "no form is empty")]
    pub fn len(&self) -> usize {
        self.panel_start(self.panels)
    }

    /// Sets `to` to a panel, given its filters × channels·taps. What lies past the last filter must be zeros already,
    /// except for Winograd's method.
    pub fn pack<T: Float>(&self, isa: Isa, weights: Matrix<T>, to: &mut [T]) {
        dispatch(isa, Pack { form: self, weights, to });
    }
}

pub(super) struct Pack<'a, T> {
    pub form: &'a Form,
    pub weights: Matrix<'a, T>,
    pub to: &'a mut [T],
}

impl<T: Float> Kernel for Pack<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { form: &Form { method, channels, taps, .. }, weights, to } = self;
        let by_filter = weights.transposed();
        let filters = 0..by_filter.shape()[1];
        let width = to.len() / self.form.depth();
        match method {
            Method::Winograd(side) if const { matches!(T::DTYPE, DType::Float) } => {
                let weights = by_filter.as_floats().expect("they are floats");
                winograd::pack(simd, side, weights, bytemuck::cast_slice_mut(to));
            }
            Method::Winograd(_) => panic!("Winograd's method takes only floats"),
            _ if taps == 1 => by_filter.copy_to(simd, to, width),
            _ => {
                for channel in 0..channels {
                    let own = by_filter.window(channel * taps..(channel + 1) * taps, filters.clone());
                    own.copy_to(simd, &mut to[channel * width..], channels * width);
                }
            }
        }
    }
}
