//! The ways in which models spell out activations.

pub const SILU: &[&str] = &["x * sigmoid(x)"];

pub const HARD_SWISH: &[&str] = &["x * hard_sigmoid(x, alpha = 1/6, beta = 0.5)"];

pub const RELU6: &[&str] = &["clip(x, min = 0, max = 6)"];

/// The number is √2.
pub const GELU: &[&str] = &["0.5 * x * (1 + erf(x / 1.4142135623730951))"];

/// The first number inside is √(2/π).
pub const GELU_TANH: &[&str] = &[
    "0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * pow(x, 3))))",
    "0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))",
    "0.5 * x * (1 + tanh(0.7978845608028654 * x * (1 + 0.044715 * x * x)))",
];
