//! A step whose `op` is a vertex. Its inputs and its outputs are the vertex's fields, in their order.

use super::{
    Step, at,
    setting::{Setting, Shared, Spread, add_instances, connected_type, no_shape, to_read},
};
use crate::{
    Context, Error, Plugins, Result, SeenAs, TensorType, VertexInfo,
    graph::{Builder, ProgramOperand},
    keys::{Mistake, check_keys},
};
use serde_json::{Map, Value as Json};
use std::ops::Range;
use tilerun_abi::Region;
use tilerun_model::{ensure, unknown_name};
use tilerun_sdk::Tensor;

/// Far more than the tiles of any target have memory for.
const MOST_INSTANCES: usize = 1 << 24;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Options {
    /// How many instances run.
    vertices: usize,
    /// The input fields that every instance gets whole.
    whole: Vec<String>,
    /// The shape of each output field.
    shapes: Vec<Vec<usize>>,
    /// The value of each field that is no tensor.
    values: Map<String, Json>,
}

impl Default for Options {
    fn default() -> Self {
        Self { vertices: 1, whole: Vec::new(), shapes: Vec::new(), values: Map::new() }
    }
}

/// The names of the connected fields that are `chosen`.
fn fields(info: &VertexInfo, chosen: fn(TensorType) -> bool) -> Vec<&str> {
    let found = info.fields.iter().filter(|field| connected_type(field.ty).is_some_and(chosen));
    found.map(|field| field.name.as_str()).collect()
}

impl Options {
    fn of(step: &Step, info: &VertexInfo) -> Result<Self, Mistake> {
        let table = Json::Object(step.options.clone());
        check_keys(&table, schemars::schema_for!(Self).as_value(), "option", &mut vec!["options".into()])?;
        let options: Self = serde_path_to_error::deserialize(table).context(|| "options").map_err(at(&["options"]))?;
        options.check(info).map_err(at(&["options"]))?;
        Ok(options)
    }

    fn check(&self, info: &VertexInfo) -> Result<()> {
        let count = self.vertices;
        ensure!((1..=MOST_INSTANCES).contains(&count), "vertices must be 1 to {MOST_INSTANCES}, not {count}");
        let inputs = fields(info, |ty| !ty.writes);
        if let Some(unknown) = self.whole.iter().find(|name| !inputs.contains(&name.as_str())) {
            return Err(unknown_name("input field", unknown, inputs).at("whole"));
        }
        let outputs = fields(info, |ty| !ty.reads);
        let has_each = self.shapes.is_empty() || self.shapes.len() == outputs.len();
        ensure!(has_each, "`shapes` must have {} ({}), not {}", outputs.len(), outputs.join(", "), self.shapes.len());
        let plain = || info.fields.iter().filter(|field| connected_type(field.ty).is_none());
        if let Some(unknown) = self.values.keys().find(|&name| plain().all(|field| field.name != *name)) {
            return Err(unknown_name("field", unknown, plain().map(|field| &field.name)).at("values"));
        }
        for field in plain() {
            let setting = Setting::<()>::of_value(self.values.get(&field.name), field.ty);
            setting.context(|| format!("values: field `{}`", field.name))?;
        }
        Ok(())
    }
}

struct Evenly {
    instances: usize,
    tiles: usize,
}

impl Spread for Evenly {
    fn instances(&self) -> usize {
        self.instances
    }

    fn tile(&self, instance: usize) -> usize {
        instance * self.tiles / self.instances
    }

    fn part(&self, instance: usize, length: usize) -> Range<usize> {
        let start = |instance: usize| instance * length / self.instances;
        start(instance)..start(instance + 1)
    }

    /// A vector of vectors gets the entries of the share's first axis.
    fn connect(&self, ty: TensorType, share: Tensor) -> Vec<Region> {
        let rows = share.shape().first().copied().unwrap_or(1);
        let as_matrix = || share.try_reshape(&[rows, share.shape().iter().skip(1).product()]);
        let connected = match ty.seen_as {
            SeenAs::Rows if let Some(matrix) = as_matrix() => vec![matrix],
            SeenAs::Tensors if ty.list && share.rank() > 0 => (0..rows).map(|row| share.at(0, row)).collect(),
            _ => vec![share],
        };
        connected.iter().map(|tensor| *tensor.region()).collect()
    }
}

impl Step {
    pub(super) fn check_vertex_op(
        &self,
        plugins: &Plugins,
        exists: &dyn Fn(&str) -> Result<()>,
    ) -> Result<(), Mistake> {
        let info = plugins.vertex(self.op_name()).map_err(at(&["op"]))?.1;
        let lists = [
            ("inputs", &self.inputs, fields(info, |ty| ty.reads)),
            ("outputs", &self.outputs, fields(info, |ty| ty.writes)),
        ];
        for (key, given, needed) in lists {
            if given.len() != needed.len() {
                let message =
                    format!("`{key}` must name {} ({}), not {}", needed.len(), needed.join(", "), given.len());
                return Err(at(&[key])(Error::new(message)));
            }
        }
        self.inputs.iter().try_for_each(|name| exists(name)).map_err(at(&["inputs"]))?;
        Options::of(self, info).map(drop)
    }

    pub(super) fn plan_vertex_op(
        &self,
        plugins: &Plugins,
        builder: &mut Builder,
        inputs: &[ProgramOperand],
    ) -> Result<Vec<ProgramOperand>> {
        let (item, info) = plugins.vertex(self.op_name())?;
        let options = Options::of(self, info).map_err(|(_, error)| error)?;
        let inputs = builder.whole_operands(inputs)?;
        builder.add_plan(item.plugin, &[], |builder| {
            let mut sources = self.inputs.iter().map(String::as_str).zip(inputs.iter().copied());
            let mut results = self.outputs.iter();
            let mut shapes = options.shapes.iter();
            let mut setting_of = |name: &String, ty: TensorType| {
                let result = ty.writes.then(|| results.next()).flatten().unwrap_or(name).as_str();
                let tensor = match ty.reads.then(|| sources.next()).flatten() {
                    Some(source) => to_read(builder, ty, source, result)?,
                    None => {
                        let shape =
                            shapes.next().map(Vec::as_slice).or(inputs.first().map(|first| first.values.shape()));
                        builder.add_variable(result, ty.dtype, shape.ok_or_else(|| no_shape("`shapes`"))?)?
                    }
                };
                let is_whole = options.whole.contains(name) || tensor.rank() == 0;
                let is_shared_out = !(is_whole && ty.writes) || options.vertices == 1;
                ensure!(is_shared_out, "a tensor with no axis cannot be divided among {} vertices", options.vertices);
                Ok(Setting::Tensors(ty, vec![Shared { tensor, axis: (!is_whole).then_some(0) }]))
            };
            let mut settings = Vec::new();
            for field in &info.fields {
                let setting = match connected_type(field.ty) {
                    Some(ty) => setting_of(&field.name, ty),
                    None => Setting::of_value(options.values.get(&field.name), field.ty),
                };
                settings.push(setting.context(|| format!("field `{}`", field.name))?);
            }
            let instances = options.vertices;
            let tiles = builder.graph.target.tiles.min(instances);
            add_instances(builder, info, &settings, &Evenly { instances, tiles })
        })
    }
}
