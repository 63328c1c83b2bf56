//! A step that runs one type of vertex with no op: every tensor is cut into equal shares, one for each instance.

use super::{
    Step, at,
    setting::{Setting, Shared, Spread, add_instances, connected_type, no_shape, to_read},
};
use crate::{
    Context, Error, FieldType, Plugins, Result, TensorType, VertexInfo,
    graph::{Builder, Heading, ProgramOperand},
    keys::{Mistake, check_keys},
};
use serde_json::Value as Json;
use std::{collections::HashMap, ops::Range};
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

fn parse_setting(value: Option<&Json>, ty: FieldType) -> Result<Setting<FieldTensor>> {
    let Some((ty, value)) = connected_type(ty).zip(value) else { return Setting::of_value(value, ty) };
    let values = value.as_array().filter(|_| ty.list).map_or(std::slice::from_ref(value), Vec::as_slice);
    Ok(Setting::Tensors(ty, values.iter().map(|value| FieldTensor::parse(value, ty)).collect::<Result<_>>()?))
}

/// Cutting at whole units keeps the shares of tensors of different lengths in proportion.
struct InProportion {
    units: usize,
    instances: usize,
    per_tile: usize,
}

impl Spread for InProportion {
    fn instances(&self) -> usize {
        self.instances
    }

    fn tile(&self, instance: usize) -> usize {
        instance / self.per_tile
    }

    fn part(&self, instance: usize, length: usize) -> Range<usize> {
        let start = |instance| instance * self.units / self.instances * (length / self.units);
        start(instance)..start(instance + 1)
    }
}

impl Step {
    /// One for each of the vertex's fields.
    fn settings(&self, info: &VertexInfo) -> Result<Vec<Setting<FieldTensor>>, Mistake> {
        let names = || info.fields.iter().map(|field| &field.name);
        if let Some(unknown) = self.fields.keys().find(|&given| names().all(|name| name != given)) {
            return Err(at(&["fields", unknown])(unknown_name("field", unknown, names())));
        }
        let settings = info.fields.iter().map(|field| {
            let setting = parse_setting(self.fields.get(&field.name), field.ty);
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
            for (ty, binding) in setting.tensors() {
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
        if self.op.is_some() {
            return self.plan_vertex_op(plugins, builder, inputs);
        }
        let (item, info) = plugins.vertex(self.op_name())?;
        let settings = self.settings(info).map_err(|(_, error)| error)?;
        let heading = builder.current_step().heading.clone();
        let tensors: &Tensors = &heading.inputs.iter().zip(inputs.iter().copied()).collect();
        let first_read = inputs.first().map(|input| input.values);
        builder.add_plan(item.plugin, &[], |builder| {
            let mut shared = Vec::new();
            for (field, setting) in info.fields.iter().zip(settings) {
                let bound = setting.try_map(|ty, binding| bind(builder, ty, &binding, tensors, first_read));
                shared.push(bound.context(|| format!("field `{}`", field.name))?);
            }
            let spread = self.spread_in_proportion(builder, &shared)?;
            add_instances(builder, info, &shared, &spread)
        })
    }

    fn spread_in_proportion(&self, builder: &Builder, settings: &[Setting<Shared>]) -> Result<InProportion> {
        let target = &builder.graph.target;
        let tiles = self.tiles.unwrap_or(if target.is_host() { HOST_TILES.min(target.tiles) } else { target.tiles });
        let per_tile = self.per_tile.unwrap_or(1);
        ensure!((1..=target.tiles).contains(&tiles), "tiles must be 1 to {}, not {tiles}", target.tiles);
        ensure!((1..=MOST_PER_TILE).contains(&per_tile), "per_tile must be 1 to {MOST_PER_TILE}, not {per_tile}");
        let tensors = settings.iter().flat_map(Setting::tensors);
        let lengths = tensors.filter_map(|(_, shared)| Some(shared.tensor.shape()[shared.axis?]));
        let units = lengths.fold(0, greatest_common_divisor).max(1);
        Ok(InProportion { units, instances: units.min(tiles * per_tile), per_tile })
    }
}

/// The tensor that a binding names or, if the vertex writes it, a new one.
fn bind(
    builder: &mut Builder,
    ty: TensorType,
    binding: &FieldTensor,
    tensors: &Tensors,
    first_read: Option<Tensor>,
) -> Result<Shared> {
    let tensor = if ty.reads {
        to_read(builder, ty, (binding.source(), tensors[binding.source()]), &binding.tensor)?
    } else {
        let shape = binding.shape.as_deref().or(first_read.as_ref().map(Tensor::shape));
        builder.add_variable(binding.tensor.as_str(), ty.dtype, shape.ok_or_else(|| no_shape("a `shape`"))?)?
    };
    let axis = binding.axis;
    let shape = tensor.shape();
    ensure!(binding.whole || axis < shape.len(), "{shape:?} has no axis {axis} to share out");
    Ok(Shared { tensor, axis: (!binding.whole).then_some(axis) })
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
