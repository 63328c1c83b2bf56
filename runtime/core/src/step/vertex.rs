//! A step that runs one type of vertex with no op: every tensor is cut into equal shares, one for each instance.

use super::{Step, at};
use crate::{
    Context, Error, FieldType, Plugins, Result, Scalar, TensorType, VertexInfo,
    config::{Mistake, check_keys},
    graph::{Builder, Heading, ProgramOperand, Value},
};
use serde_json::Value as Json;
use std::collections::HashMap;
use tilerun_model::{bail, ensure, unknown_name};
use tilerun_sdk::Tensor;

/// Enough pieces for the host's threads to share out, unless the step says otherwise.
const HOST_TILES: usize = 64;
pub(crate) const MOST_PER_TILE: usize = 64;

/// The tensors that a step reads, by name.
type Tensors<'a> = HashMap<&'a String, ProgramOperand>;

/// How a tensor is given to a field. A bare name stands for `{ tensor = name }`.
#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
struct FieldTensor {
    tensor: String,
    /// The axis that is shared out.
    #[serde(default)]
    axis: usize,
    /// Every instance reads all of it.
    #[serde(default)]
    whole: bool,
    /// An output's shape; by default, that of the first tensor that the vertex reads.
    shape: Option<Vec<usize>>,
    /// What an in-out tensor starts as; by default, the tensor of its own name.
    from: Option<String>,
}

enum Setting {
    Scalar(Scalar),
    Tensors(TensorType, Vec<FieldTensor>),
}

impl FieldTensor {
    fn source(&self) -> &String {
        self.from.as_ref().unwrap_or(&self.tensor)
    }

    fn parse(value: &Json, ty: TensorType) -> Result<Self> {
        check_keys(value, schemars::schema_for!(Self).as_value(), "key", &mut Vec::new())
            .map_err(|(_, error)| error)?;
        let binding = match value {
            Json::String(name) => Self { tensor: name.clone(), ..Self::default() },
            Json::Object(_) => serde_json::from_value(value.clone()).map_err(Error::new)?,
            other => bail!("expected a tensor's name or a table, not {other}"),
        };
        ensure!(!(binding.whole && ty.writes), "only an input can be `whole`");
        ensure!(binding.shape.is_none() || !ty.reads, "only an output takes a `shape`");
        ensure!(binding.from.is_none() || (ty.reads && ty.writes), "only an in-out tensor takes `from`");
        Ok(binding)
    }
}

impl Setting {
    fn parse(value: Option<&Json>, ty: FieldType) -> Result<Self> {
        let scalar = match (ty, value) {
            (FieldType::Prepared, _) => bail!("only an op can set it"),
            (_, None) => bail!("it needs a value: {ty}"),
            (FieldType::Tensor(ty), Some(value)) => {
                let values = value.as_array().filter(|_| ty.list).map_or(std::slice::from_ref(value), Vec::as_slice);
                return Ok(Self::Tensors(
                    ty,
                    values.iter().map(|value| FieldTensor::parse(value, ty)).collect::<Result<_>>()?,
                ));
            }
            (_, Some(Json::Bool(flag))) => Scalar::Bool(*flag),
            (_, Some(Json::Number(number))) => {
                number.as_i128().map_or_else(|| Scalar::Float(number.as_f64().unwrap_or(f64::NAN)), Scalar::Integer)
            }
            (_, Some(other)) => bail!("expected {ty}, not {other}"),
        };
        scalar.to_bits(ty).map(|_| Self::Scalar(scalar))
    }

    fn bindings(&self) -> impl Iterator<Item = (TensorType, &FieldTensor)> {
        let tensors = if let Self::Tensors(ty, bindings) = self { Some((*ty, bindings)) } else { None };
        tensors.into_iter().flat_map(|(ty, bindings)| bindings.iter().map(move |binding| (ty, binding)))
    }
}

/// A binding and the tensor that it stands for.
struct Bound<'a> {
    ty: TensorType,
    binding: &'a FieldTensor,
    tensor: Tensor,
    /// Its field's place in the vertex.
    field: usize,
}

impl Step {
    /// One for each of the vertex's fields.
    fn settings(&self, info: &VertexInfo) -> Result<Vec<Setting>, Mistake> {
        let names = || info.fields.iter().map(|field| &field.name);
        if let Some(unknown) = self.fields.keys().find(|&given| names().all(|name| name != given)) {
            return Err(at(&["fields", unknown])(unknown_name("field", unknown, names())));
        }
        let settings = info.fields.iter().map(|field| {
            let setting = Setting::parse(self.fields.get(&field.name), field.ty);
            setting.context(|| format!("field `{}`", field.name)).map_err(at(&["fields", &field.name]))
        });
        settings.collect()
    }

    /// Also lists in `heading` the tensors that it reads and makes.
    pub(super) fn check_vertex(
        &self,
        plugins: &Plugins,
        exists: &dyn Fn(&str) -> Result<()>,
        heading: &mut Heading,
    ) -> Result<(), Mistake> {
        let info = plugins.vertex(self.op_name()).map_err(at(&["vertex"]))?.1;
        for (field, setting) in info.fields.iter().zip(self.settings(info)?) {
            for (ty, binding) in setting.bindings() {
                if ty.reads {
                    exists(binding.source()).map_err(at(&["fields", &field.name]))?;
                    heading.inputs.push(binding.source().clone());
                }
                heading.outputs.extend(ty.writes.then(|| binding.tensor.clone()));
            }
        }
        Ok(())
    }

    /// Adds the vertices to the current step, which reads `inputs`.
    pub(crate) fn plan_vertex(
        &self,
        plugins: &Plugins,
        builder: &mut Builder,
        inputs: &[ProgramOperand],
    ) -> Result<Vec<ProgramOperand>> {
        let (item, info) = plugins.vertex(self.op_name())?;
        let settings = self.settings(info).map_err(|(_, error)| error)?;
        let heading = builder.current_step().heading.clone();
        let tensors: &Tensors = &heading.inputs.iter().zip(inputs.iter().copied()).collect();
        let first_read = inputs.first().map(|input| input.values);
        builder.add_plan(item.plugin, &[], |builder| {
            let mut bound = Vec::new();
            for (field, setting) in settings.iter().enumerate() {
                for (ty, binding) in setting.bindings() {
                    let tensor = bind(builder, ty, binding, tensors, first_read);
                    bound.push(Bound {
                        ty,
                        binding,
                        field,
                        tensor: tensor.context(|| format!("field `{}`", info.fields[field].name))?,
                    });
                }
            }
            self.spread_over_tiles(builder, info, &settings, &bound)
        })
    }

    fn spread_over_tiles(
        &self,
        builder: &mut Builder,
        info: &VertexInfo,
        settings: &[Setting],
        bound: &[Bound],
    ) -> Result<()> {
        let target = &builder.graph.target;
        let tiles = self.tiles.unwrap_or(if target.is_host() { HOST_TILES.min(target.tiles) } else { target.tiles });
        let per_tile = self.per_tile.unwrap_or(1);
        ensure!((1..=target.tiles).contains(&tiles), "tiles must be 1 to {}, not {tiles}", target.tiles);
        ensure!((1..=MOST_PER_TILE).contains(&per_tile), "per_tile must be 1 to {MOST_PER_TILE}, not {per_tile}");
        // Cutting at whole units keeps the shares of tensors of different lengths in proportion.
        let lengths =
            bound.iter().filter(|bound| !bound.binding.whole).map(|bound| bound.tensor.shape()[bound.binding.axis]);
        let units = lengths.fold(0, greatest_common_divisor).max(1);
        let instances = units.min(tiles * per_tile);

        let set = builder.add_compute_set(&info.name);
        for instance in 0..instances {
            let (tile, mut regions) = (instance / per_tile, vec![Vec::new(); settings.len()]);
            for (place, Bound { binding, tensor, field, .. }) in bound.iter().enumerate() {
                let mut share = *tensor;
                if !binding.whole {
                    let start = |instance| instance * units / instances * (tensor.shape()[binding.axis] / units);
                    share = tensor.slice(binding.axis, start(instance)..start(instance + 1));
                    // A tensor that two fields take lies as the first prefers.
                    if bound[..place].iter().all(|earlier| earlier.tensor.region().variable != tensor.region().variable)
                    {
                        builder.map(share.region(), tile)?;
                    }
                }
                regions[*field].push(*share.region());
            }
            let values =
                info.fields.iter().zip(settings).zip(&regions).map(|((field, setting), regions)| match setting {
                    Setting::Scalar(scalar) => (field.name.as_str(), Value::Scalar(*scalar)),
                    Setting::Tensors(..) => (field.name.as_str(), Value::Tensors(regions)),
                });
            builder.add_vertex(set, tile, &info.name, &values.collect::<Vec<_>>())?;
        }
        bound
            .iter()
            .filter(|bound| bound.ty.writes)
            .for_each(|bound| builder.add_output(ProgramOperand { pattern: None, values: bound.tensor }));
        builder.describe_plan(&format!("{instances} vertices on {} tiles", instances.div_ceil(per_tile)), 0.0);
        builder.execute(set)
    }
}

/// The tensor that a binding names or, if the vertex writes it, a new one.
fn bind(
    builder: &mut Builder,
    ty: TensorType,
    binding: &FieldTensor,
    tensors: &Tensors,
    first_read: Option<Tensor>,
) -> Result<Tensor> {
    let tensor = if ty.reads {
        let (name, source) = (binding.source(), tensors[binding.source()]);
        ensure!(source.pattern.is_none(), "`{name}` is sparse, which only an op can take");
        ensure!(source.values.dtype() == ty.dtype, "it takes {}, but `{name}` is {}", ty.dtype, source.values.dtype());
        if ty.writes {
            let copy = builder.add_variable(binding.tensor.as_str(), ty.dtype, source.values.shape())?;
            builder.copy(&format!("copy {name}"), &[[*source.values.region(), *copy.region()]])?;
            copy
        } else {
            source.values
        }
    } else {
        let Some(shape) = binding.shape.as_deref().or(first_read.as_ref().map(Tensor::shape)) else {
            bail!("the vertex reads no tensor, so this output needs a `shape`");
        };
        builder.add_variable(binding.tensor.as_str(), ty.dtype, shape)?
    };
    let (axis, shape) = (binding.axis, tensor.shape());
    ensure!(binding.whole || axis < shape.len(), "{shape:?} has no axis {axis} to share out");
    Ok(tensor)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
