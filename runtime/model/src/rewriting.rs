//! What plugins and the op graph say to each other. It crosses the plugin boundary as JSON, so it only ever grows.

use crate::{DType, Size};
use serde::{Deserialize, Serialize};

/// When a rule is tried. The passes run in this order, and each sees what the earlier ones made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pass {
    /// As each node is added, so that later rules meet one spelling of each thing. No node's readers are known yet.
    Identities,
    /// Finds the layers that multiply integers.
    Integers,
    /// Finds layers that are written as several nodes. An op's formulas belong here.
    Layers,
    /// Moves work into the products beside it.
    Epilogues,
    /// Offers a layer's sparse form, which is taken if it costs less.
    Sparsity,
}

/// One of an op's rules for rewriting a model.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RuleInfo {
    /// When it is tried.
    pub pass: Pass,
    /// The ops of the nodes on which it is tried.
    pub at: Vec<String>,
}

impl RuleInfo {
    #[doc(hidden)]
    pub fn new(pass: Pass, at: Vec<String>) -> Self {
        Self { pass, at }
    }
}

/// How the result of an op that copies nothing looks at its input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ViewKind {
    /// The same elements in the same order.
    Regroups,
    /// The same elements in another order.
    Reorders,
    /// Each element any number of times.
    Repeats,
}

/// How large and how small a constant's elements are, which tells whether scaling or converting it would lose any.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "[u64; 4]", into = "[u64; 4]")]
pub struct Spread {
    /// The least element. It is NaN if any is.
    pub min: f64,
    /// The greatest element, likewise.
    pub max: f64,
    /// The least magnitude of the finite elements that are not zero. It is infinite if there are none.
    pub least_magnitude: f64,
    /// The greatest magnitude of the finite elements.
    pub greatest_magnitude: f64,
}

impl Spread {
    /// That of some numbers.
    pub fn of(numbers: impl IntoIterator<Item = f64>) -> Self {
        let mut spread = Self {
            min: f64::INFINITY,
            max: f64::NEG_INFINITY,
            least_magnitude: f64::INFINITY,
            greatest_magnitude: 0.0,
        };
        let mut has_nan = false;
        for number in numbers {
            has_nan |= number.is_nan();
            spread.min = spread.min.min(number);
            spread.max = spread.max.max(number);
            if number != 0.0 && number.is_finite() {
                spread.least_magnitude = spread.least_magnitude.min(number.abs());
                spread.greatest_magnitude = spread.greatest_magnitude.max(number.abs());
            }
        }
        if has_nan { Self { min: f64::NAN, max: f64::NAN, ..spread } } else { spread }
    }

    /// Whether no element is infinite or NaN.
    pub fn is_finite(self) -> bool {
        self.min.is_finite() && self.max.is_finite()
    }
}

impl From<[u64; 4]> for Spread {
    fn from(bits: [u64; 4]) -> Self {
        let [min, max, least_magnitude, greatest_magnitude] = bits.map(f64::from_bits);
        Self { min, max, least_magnitude, greatest_magnitude }
    }
}

impl From<Spread> for [u64; 4] {
    fn from(spread: Spread) -> Self {
        [spread.min, spread.max, spread.least_magnitude, spread.greatest_magnitude].map(f64::to_bits)
    }
}

/// What a rule asks of the graph. Nodes go by their numbers, and real numbers by their bits, since JSON has no NaN.
#[doc(hidden)]
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Gives a node.
    Add { op: String, inputs: Vec<usize>, options: serde_json::Value },
    /// Gives a node.
    Filled { dtype: DType, shape: Vec<usize>, number: u64 },
    /// Gives a [`Spread`], or null.
    Spread(usize),
    /// Gives a bool.
    SameSize(Size, Size),
    /// Gives null.
    NameAfter(usize),
    /// Gives a node, or null.
    Sparse(usize),
}
