//! A tensor in another dtype, and the refusal of one that `float` would wipe out.

use crate::element::{Buffer, Conversion, Elements};
use tilerun_model::{Array, DType, Result, Values, ensure};

/// A tensor as `dtype`, converted as a file is. It shares a sparse matrix's pattern.
///
/// Real numbers are rounded, and integers too if it `may_round_integers`. Any other change of a value is an error.
pub fn convert(array: &Array, dtype: DType, may_round_integers: bool) -> Result<Array> {
    let outline = array.outline();
    let elements = Elements::of(array.values());
    if elements.dtype == dtype {
        return Ok(array.clone());
    }
    if elements.dtype == DType::Double {
        check_not_wiped_out(largest_magnitude(array.values()), dtype)?;
    }
    let conversion = Conversion::new(may_round_integers.then_some(dtype), dtype);
    let mut buffer = Buffer::zeroed(dtype, elements.len())?;
    for at in 0..elements.len() {
        buffer.set(at, conversion.apply(elements.number(at))?);
    }
    match outline.pattern() {
        Some(pattern) => Array::sparse(pattern.clone(), buffer),
        None => Array::dense(outline.shape(), buffer),
    }
}

/// What `read` gives for `dtype`. If that is all zeros, it is asked for doubles too, to see whether they are.
pub(crate) fn read_unless_wiped_out(
    dtype: Option<DType>,
    read: &mut dyn FnMut(Option<DType>) -> Result<Array>,
) -> Result<Array> {
    let array = read(dtype)?;
    let elements = Elements::of(array.values());
    if elements.dtype.is_float() && (0..elements.len()).all(|at| elements.value(at) == 0.0) {
        check_not_wiped_out(largest_magnitude(read(Some(DType::Double))?.values()), elements.dtype)?;
    }
    Ok(array)
}

/// Refuses `float` or `half` for a tensor whose `largest` magnitude is too small for `float`.
pub(crate) fn check_not_wiped_out(largest: f64, dtype: DType) -> Result<()> {
    ensure!(
        !dtype.is_float() || largest == 0.0 || largest as f32 != 0.0,
        "{dtype} would turn every value to zero, since the largest is {largest:e}; set dtype = \"double\""
    );
    Ok(())
}

/// The larger of two magnitudes. NaN is the largest.
#[inline]
pub(crate) fn larger_magnitude(a: f64, b: f64) -> f64 {
    f64::from_bits(a.abs().to_bits().max(b.abs().to_bits()))
}

fn largest_magnitude(values: &Values) -> f64 {
    let elements = Elements::of(values);
    (0..elements.len()).map(|at| elements.value(at)).fold(0.0, larger_magnitude)
}
