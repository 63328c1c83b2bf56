//! Where an operand lies before a step, and what has to be done to it therefore.

use crate::problem::{Conv, repeats_along};
use tilerun_sdk::Graph;

/// An operand that goes to more tiles than this is laid out first, as in PopLibs. Otherwise each of them would need
/// exchange code for all its scattered pieces.
const MOST_DIRECT_READERS: usize = 7;

/// Where an operand is before the step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Whereabouts {
    /// On no tile yet, so it starts where the plan prefers.
    Nowhere,
    /// Where an earlier step left it.
    Placed,
    /// The same, but its channels are not innermost.
    Transposed,
    /// It repeats elements, so it is left to the runtime to spread.
    Broadcast,
}

/// What is done to an operand before the tiles receive it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Preparation {
    Map,
    Nothing,
    Copy,
    Unfold,
}

impl Whereabouts {
    /// Of the input and of the weights. A convolution's images are taken to have their channels innermost on the chip,
    /// whatever their shape says. A matrix lies as its strides say.
    pub fn of(graph: &Graph, conv: &Conv, are_matrices: bool) -> [Self; 2] {
        [conv.input, conv.weights].map(|operand| {
            if (0..operand.rank()).any(|axis| repeats_along(&operand, axis)) {
                Self::Broadcast
            } else if !graph.is_mapped(&operand) {
                Self::Nowhere
            } else if are_matrices && operand.shape()[2] > 1 && operand.strides()[2] > 1 {
                Self::Transposed
            } else {
                Self::Placed
            }
        })
    }

    /// What it needs if `readers` tiles receive each of its elements.
    pub fn preparation(self, readers: usize) -> Preparation {
        match self {
            Self::Nowhere => Preparation::Map,
            Self::Transposed => Preparation::Unfold,
            Self::Placed if readers > MOST_DIRECT_READERS => Preparation::Copy,
            Self::Placed | Self::Broadcast => Preparation::Nothing,
        }
    }
}
