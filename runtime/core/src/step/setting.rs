//! What a step gives each field of a vertex, and the instances that share it out.

use crate::{
    DType, Error, FieldType, Result, Scalar, SeenAs, TensorType, Values, VertexInfo, f16,
    graph::{Builder, ProgramOperand, Value},
};
use serde_json::Value as Json;
use std::ops::Range;
use tilerun_abi::Region;
use tilerun_model::{bail, ensure};
use tilerun_sdk::Tensor;

/// What a field is given.
pub(super) enum Setting<T> {
    Scalar(Scalar),
    /// For a vector that is part of the vertex.
    Values(Values),
    Tensors(TensorType, Vec<T>),
}

/// A tensor that a field takes, and the axis that is shared out unless every instance gets all of it.
pub(super) struct Shared {
    pub tensor: Tensor,
    pub axis: Option<usize>,
}

/// Whether a field is connected to tensors, and not given values.
pub(super) fn connected_type(ty: FieldType) -> Option<TensorType> {
    match ty {
        FieldType::Tensor(tensor) if tensor.seen_as != SeenAs::Values => Some(tensor),
        _ => None,
    }
}

impl<T> Setting<T> {
    /// For a field that is not connected.
    pub fn of_value(value: Option<&Json>, ty: FieldType) -> Result<Self> {
        let scalar = |value: &Json| match value {
            Json::Bool(flag) => Ok(Scalar::Bool(*flag)),
            Json::Number(number) => {
                Ok(number.as_i128().map_or_else(|| Scalar::Float(number.as_f64().unwrap_or(f64::NAN)), Scalar::Integer))
            }
            other => bail!("expected {ty}, not {other}"),
        };
        match (ty, value) {
            (FieldType::Prepared, _) => bail!("only an op can set it"),
            (_, None) => bail!("it needs a value: {ty}"),
            (FieldType::Tensor(tensor), Some(Json::Array(entries))) => {
                values_of(tensor.dtype, &entries.iter().map(scalar).collect::<Result<Vec<_>>>()?).map(Self::Values)
            }
            (_, Some(value)) => scalar(value).and_then(|given| given.to_bits(ty).map(|_| Self::Scalar(given))),
        }
    }

    pub fn try_map<U>(self, mut change: impl FnMut(TensorType, T) -> Result<U>) -> Result<Setting<U>> {
        Ok(match self {
            Self::Scalar(scalar) => Setting::Scalar(scalar),
            Self::Values(values) => Setting::Values(values),
            Self::Tensors(ty, all) => {
                Setting::Tensors(ty, all.into_iter().map(|one| change(ty, one)).collect::<Result<_>>()?)
            }
        })
    }

    pub fn tensors(&self) -> impl Iterator<Item = (TensorType, &T)> {
        let tensors = if let Self::Tensors(ty, all) = self { Some((*ty, all)) } else { None };
        tensors.into_iter().flat_map(|(ty, all)| all.iter().map(move |one| (ty, one)))
    }
}

/// Refuses a number that the type cannot hold.
pub(crate) fn values_of(dtype: DType, numbers: &[Scalar]) -> Result<Values> {
    let bits = 8 * dtype.size() as u32;
    let ty = match dtype {
        DType::Bool => FieldType::Bool,
        DType::Uint | DType::Ushort | DType::Uint8 => FieldType::Unsigned(bits),
        _ if dtype.is_real() => FieldType::Float,
        _ => FieldType::Signed(bits),
    };
    let mut bytes = Vec::with_capacity(numbers.len() * dtype.size());
    for &number in numbers {
        let word = match (dtype, number) {
            (DType::Double, Scalar::Float(real)) => real.to_bits(),
            (DType::Double, Scalar::Integer(whole)) => (whole as f64).to_bits(),
            (DType::Half, _) => f16::from_f32(f32::from_bits(number.to_bits(ty)? as u32)).to_bits().into(),
            _ => number.to_bits(ty)?,
        };
        bytes.extend(&word.to_le_bytes()[..dtype.size()]);
    }
    Ok(Values::from_bytes(dtype, &bytes))
}

/// A literal for a field, of which each tile that reads it has a copy.
pub(crate) fn add_values(builder: &mut Builder, field: &str, values: &Values) -> Result<Region> {
    let literal = *builder.add_variable(field, values.dtype(), &[values.len()])?.region();
    builder.set_literal(literal.variable, values.bytes())?;
    Ok(literal)
}

/// The tensor itself if the vertex only reads it, or else a copy named `result`.
pub(super) fn to_read(
    builder: &mut Builder,
    ty: TensorType,
    (name, source): (&str, ProgramOperand),
    result: &str,
) -> Result<Tensor> {
    let tensor = source.values;
    ensure!(source.pattern.is_none(), "`{name}` is sparse, which only an op can take");
    ensure!(tensor.dtype() == ty.dtype, "it takes {}, but `{name}` is {}", ty.dtype, tensor.dtype());
    if !ty.writes {
        return Ok(tensor);
    }
    let copy = builder.add_variable(result, ty.dtype, tensor.shape())?;
    builder.copy(&format!("copy {name}"), &[[*tensor.region(), *copy.region()]])?;
    Ok(copy)
}

/// How a vertex's instances share its tensors and the tiles.
pub(super) trait Spread {
    fn instances(&self) -> usize;
    fn tile(&self, instance: usize) -> usize;
    /// The instance's part of an axis of this length.
    fn part(&self, instance: usize, length: usize) -> Range<usize>;
    /// What a field of this type is connected to, for its share of a tensor.
    fn connect(&self, _: TensorType, share: Tensor) -> Vec<Region> {
        vec![*share.region()]
    }
}

/// Adds and runs the instances. The tensors that they write are the plan's outputs.
pub(super) fn add_instances(
    builder: &mut Builder,
    info: &VertexInfo,
    settings: &[Setting<Shared>],
    spread: &impl Spread,
) -> Result<()> {
    let mut regions = vec![Vec::new(); settings.len()];
    for ((field, setting), regions) in info.fields.iter().zip(settings).zip(&mut regions) {
        if let Setting::Values(values) = setting {
            regions.push(add_values(builder, &field.name, values)?);
        }
    }
    let set = builder.add_compute_set(&info.name);
    for instance in 0..spread.instances() {
        crate::checkpoint()?;
        let tile = spread.tile(instance);
        let mut mapped = Vec::new();
        for (setting, regions) in
            settings.iter().zip(&mut regions).filter(|(setting, _)| matches!(setting, Setting::Tensors(..)))
        {
            regions.clear();
            for (ty, &Shared { tensor, axis }) in setting.tensors() {
                let share = axis.map_or(tensor, |axis| tensor.slice(axis, spread.part(instance, tensor.shape()[axis])));
                // A tensor that two fields take lies as the first prefers.
                if axis.is_some() && !mapped.contains(&tensor.region().variable) && builder.graph.is_whole(&tensor) {
                    mapped.push(tensor.region().variable);
                    builder.map(share.region(), tile)?;
                }
                regions.extend(spread.connect(ty, share));
            }
        }
        let values = info.fields.iter().zip(settings).zip(&regions).map(|((field, setting), regions)| match setting {
            Setting::Scalar(scalar) => (field.name.as_str(), Value::Scalar(*scalar)),
            Setting::Values(_) | Setting::Tensors(..) => (field.name.as_str(), Value::Tensors(regions)),
        });
        builder.add_vertex(set, tile, &info.name, &values.collect::<Vec<_>>())?;
    }
    for (_, shared) in settings.iter().flat_map(Setting::tensors).filter(|(ty, _)| ty.writes) {
        builder.add_output(ProgramOperand { pattern: None, values: shared.tensor });
    }
    let instances = spread.instances();
    let tiles = builder.graph.target.tiles_in_words(spread.tile(instances - 1) + 1);
    let noun = if instances == 1 { "vertex" } else { "vertices" };
    builder.describe_plan(&format!("{instances} {noun} on {tiles}"), 0.0);
    builder.execute(set)
}

/// For an output whose shape is not given, in a vertex that reads no tensor.
pub(super) fn no_shape(key: &str) -> Error {
    Error::new(format_args!("the vertex reads no tensor, so this output needs {key}"))
}
