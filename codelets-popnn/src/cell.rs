//! The kinds of recurrent layer.

use crate::activations::Function::{self, Sigmoid, Tanh};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cell {
    Rnn,
    Lstm,
    /// Its forget gate is 1 minus its input gate.
    CoupledLstm,
    /// Its reset gate scales the state.
    Gru,
    /// Its reset gate scales the state's product.
    LinearGru,
}

impl Cell {
    /// In the order of their numbers.
    pub const ALL: [Self; 5] = [Self::Rnn, Self::Lstm, Self::CoupledLstm, Self::Gru, Self::LinearGru];

    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru | Self::LinearGru => 3,
            Self::Lstm | Self::CoupledLstm => 4,
        }
    }

    /// The tensors that one step hands to the next.
    pub fn states(self) -> usize {
        if matches!(self, Self::Lstm | Self::CoupledLstm) { 2 } else { 1 }
    }

    /// The peepholes or biases of each unit.
    pub fn vectors(self) -> usize {
        match self {
            Self::Rnn => 0,
            Self::Gru | Self::LinearGru => 1,
            Self::Lstm | Self::CoupledLstm => 3,
        }
    }

    /// How often in a step each unit needs to hear from all the others.
    pub fn phases(self) -> usize {
        if self == Self::Gru { 2 } else { 1 }
    }

    pub fn usual_functions(self) -> &'static [Function] {
        match self {
            Self::Rnn => &[Tanh],
            Self::Gru | Self::LinearGru => &[Sigmoid, Tanh],
            Self::Lstm | Self::CoupledLstm => &[Sigmoid, Tanh, Tanh],
        }
    }
}
