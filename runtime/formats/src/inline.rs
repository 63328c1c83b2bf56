//! A small tensor whose values are written out in the config, as lists within lists.

use crate::{
    element::{Bits, Buffer, Conversion, Number},
    message::excerpt,
};
use serde_json::Value;
use tilerun_model::{Array, Context, DType, Result, Values, bail, ensure, limits};

/// The tensor that `values` spells out. A lone number has rank 0, or else fills `shape`.
pub(crate) fn read(values: &Value, dtype: Option<DType>, shape: Option<&[usize]>) -> Result<Array> {
    let conversion = Conversion::new(dtype, DType::Float);
    if let Some(shape) = shape.filter(|_| !values.is_array()) {
        let element = element(values, conversion).context(|| "values")?;
        let filled = Buffer::from_fn(conversion.dtype, limits::element_count(shape)?, |_| element)?;
        return Array::dense(shape, Values::from(filled));
    }
    // The first list at each depth gives the shape, and every other must agree with it.
    let first_lists = std::iter::successors(values.as_array(), |list| list.first()?.as_array());
    let shape: Vec<_> = first_lists.map(Vec::len).collect();
    limits::element_count(&shape).context(|| "values")?;
    let mut elements = Vec::new();
    flatten(values, &shape, conversion, "values", &mut elements)?;
    Array::dense(&shape, Values::from(Buffer::from_words(conversion.dtype, elements)?))
}

/// Appends the elements of `value`, which errors call `place`.
fn flatten(
    value: &Value,
    shape: &[usize],
    conversion: Conversion,
    place: &str,
    elements: &mut Vec<Bits>,
) -> Result<()> {
    let Some((&size, inner)) = shape.split_first() else {
        elements.push(element(value, conversion).context(|| place)?);
        return Ok(());
    };
    let Some(list) = value.as_array() else { bail!("{place}: expected a list of {size}, not {}", quoted(value)) };
    ensure!(list.len() == size, "{place} is a list of {}, but the first at its depth is a list of {size}", list.len());
    for (index, item) in list.iter().enumerate() {
        flatten(item, inner, conversion, &format!("{place}[{index}]"), elements)?;
    }
    Ok(())
}

fn element(value: &Value, conversion: Conversion) -> Result<Bits> {
    let integer = value.as_i64().or(value.as_bool().map(i64::from));
    match integer.map(|integer| Number::Integer(integer.into())).or(value.as_f64().map(Number::Real)) {
        Some(number) => conversion.apply(number),
        None => bail!("expected a number, not {}", quoted(value)),
    }
}

fn quoted(value: &Value) -> String {
    format!("`{}`", excerpt(&value.to_string()))
}
