//! What the functions of the chip's maths library cost, in instructions of a worker.
//!
//! The figures are those of the estimators in Graphcore's PopLibs. A function that they lack has that of its parts.

/// A function that has no instruction and no figure of its own, such as `atan`, is taken to be a polynomial as `erf` is.
const POLYNOMIAL: [u64; 2] = [41, 26];
/// Adding or multiplying doubles, which a tile does with integer instructions.
pub const DOUBLE_OPERATION: u64 = 40;
/// Dividing a float, and a pair of halves.
pub const DIVISION: [u64; 2] = [3, 8];

/// The instructions for one float and for a pair of halves. `None` for a function that takes one for each 64 bits.
fn costs(function: &str) -> Option<[u64; 2]> {
    Some(match function {
        "fabs" | "fmax" | "fmin" | "maxnum" | "minnum" | "maximum" | "minimum" | "canonicalize" => return None,
        "ceil" | "floor" | "trunc" | "round" | "rint" | "nearbyint" | "roundeven" => [1, 4],
        "copysign" | "fdim" | "fma" | "fmuladd" => [2, 2],
        "exp" | "exp2" | "expm1" => [3, 2],
        "log" | "log2" | "log10" | "log1p" => [6, 2],
        "tanh" => [5, 1],
        "sigmoid" => [5, 2],
        "sqrt" | "rsqrt" => [3, 9],
        "pow" | "powi" | "cbrt" | "sinh" | "cosh" | "hypot" => [14, 10],
        "sin" | "cos" | "tan" => [2300, 50],
        _ => POLYNOMIAL,
    })
}

/// The instructions for so many `lanes` of floats or of halves.
pub fn for_lanes([of_float, of_two_halves]: [u64; 2], lanes: u64, are_halves: bool) -> u64 {
    if are_halves { lanes.div_ceil(2) * of_two_halves } else { lanes * of_float }
}

/// `function` has its name in `<cmath>`, without the suffix for floats.
pub fn cost_of_function(function: &str, lanes: u64, are_halves: bool) -> u64 {
    let words = lanes.div_ceil(if are_halves { 4 } else { 2 });
    costs(function).map_or(words, |costs| for_lanes(costs, lanes, are_halves))
}

/// The cost of `tilerun::instructions` or of `tilerun::maths::apply`, which their mangled names tell.
pub fn cost_of_wrapper(symbol: &str) -> Option<u64> {
    if let Some(rest) = symbol.strip_prefix("@_ZN7tilerun12instructionsILj") {
        return rest.split_once('E')?.0.parse().ok();
    }
    // Such as `1ELj4ENS0_3expE`, for `exp` of four halves.
    let (are_halves, rest) = symbol.strip_prefix("@_ZN7tilerun5maths5applyILb")?.split_once("ELj")?;
    let (lanes, rest) = rest.split_once("ENS0_")?;
    let function = rest.split_once('E')?.0.trim_start_matches(|character: char| character.is_ascii_digit());
    Some(cost_of_function(function, lanes.parse().ok()?, are_halves == "1"))
}
