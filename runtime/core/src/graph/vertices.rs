//! The builder's compute sets: it matches what a planner connects to the fields that a vertex declares.

use super::{Builder, ComputeSet, Vertex, Work, check_planning_memory};
use crate::{Error, Evidence, FieldInfo, FieldType, Result, Scalar, SeenAs, plugins::Item};
use tilerun_abi::{Argument, Region};
use tilerun_model::{Context, bail, ensure, unknown_name};

/// What a planner gives a field.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Tensors(&'a [Region]),
    Scalar(Scalar),
    /// The state of this encoder.
    State(u64),
}

impl Builder<'_> {
    pub fn add_compute_set(&mut self, name: &str) -> usize {
        self.add_superstep(name, Work::Compute(ComputeSet::default()))
    }

    pub(super) fn compute_set(&mut self, set: usize) -> Result<&mut ComputeSet> {
        match self.graph.supersteps.get_mut(set).map(|superstep| &mut superstep.work) {
            Some(Work::Compute(set)) => Ok(set),
            _ => bail!("a compute set is not of this graph"),
        }
    }

    /// Refuses a vertex or an op of a plugin that the planner's does not require.
    pub(super) fn check_may_use(&self, name: &str, item: Item) -> Result<()> {
        let loaded = self.plugins.loaded();
        // The runtime's own plans may use any, and a C++ file can have any name.
        let Some(user) = loaded.get(self.open.plugin).filter(|_| loaded[item.plugin].codelets.is_none()) else {
            return Ok(());
        };
        let [user, owner] = [user, &loaded[item.plugin]].map(|plugin| &plugin.manifest);
        ensure!(
            user.name == owner.name || user.requires.contains(&owner.name),
            "plugin {} uses {name}, so it must list `{}` under `requires`",
            user.name,
            owner.name
        );
        Ok(())
    }

    pub fn add_vertex(&mut self, set: usize, tile: usize, name: &str, values: &[(&str, Value)]) -> Result<()> {
        let (ty, info) = self.plugins.vertex(name)?;
        self.check_may_use(name, ty)?;
        ensure!(set >= self.open.first_superstep, "{name} cannot join a compute set of an earlier step");
        let tile = self.tile_of_target(tile).context(|| name)?;
        self.context(ty.plugin)?;
        if info.is_counted {
            self.open.is_unique = true;
            self.current_step().compared_with = Evidence::Counted;
        }
        // With as many values as fields, each is set just once if each is found. Most come in the order of the fields.
        let find = |place: usize| {
            let (earlier, later) = values.split_at(place.min(values.len()));
            later.iter().chain(earlier).find(|(given, _)| *given == info.fields[place].name)
        };
        if values.len() != info.fields.len() {
            return Err(mismatch(name, &info.fields, values));
        }

        let arguments = &mut self.compute_set(set)?.arguments;
        arguments.reserve(info.fields.len());
        let first = arguments.len();
        for (place, field) in info.fields.iter().enumerate() {
            let &(_, value) = find(place).ok_or_else(|| mismatch(name, &info.fields, values))?;
            let argument =
                self.argument(set, ty, field, value).context(|| format!("{name}, field `{}`", field.name))?;
            self.compute_set(set)?.arguments.push(argument);
        }
        self.compute_set(set)?.vertices.push(Vertex { ty, tile, arguments: first..first + info.fields.len() });
        Ok(())
    }

    fn argument(&mut self, set: usize, vertex: Item, field: &FieldInfo, value: Value) -> Result<Argument> {
        match (value, field.ty) {
            (Value::Scalar(scalar), ty) => Ok(Argument { value: scalar.to_bits(ty)?, count: 0 }),
            (Value::Tensors(regions), FieldType::Tensor(ty)) => {
                ensure!(ty.list || regions.len() == 1, "it takes one tensor, not {}", regions.len());
                for region in regions {
                    let tensor = self.check_region(region)?;
                    let dtype = tensor.dtype();
                    let fits = ty.seen_as != SeenAs::Scalar || tensor.len() == 1;
                    ensure!(fits, "it takes one element, not {}", tensor.len());
                    ensure!(
                        dtype == ty.dtype,
                        "it takes {}, but `{}` is {dtype}",
                        ty.dtype,
                        self.graph.variable(region).name
                    );
                }
                let all = &mut self.compute_set(set)?.regions;
                if all.capacity() - all.len() < regions.len() {
                    check_planning_memory(2 * (all.len() + regions.len()) * size_of::<Region>())?;
                }
                all.extend(regions);
                Ok(Argument { value: (all.len() - regions.len()) as u64, count: regions.len() as u64 })
            }
            (Value::State(encoder), FieldType::Prepared) => {
                ensure!(
                    self.graph.target.is_host(),
                    "prepared data has no size in tile memory, so it is for the host alone"
                );
                let own = self.graph.encoders.get(encoder as usize).is_some_and(|found| found.plugin == vertex.plugin);
                ensure!(own, "it takes only what its own plugin prepared");
                self.open.note_prepared(encoder as usize);
                Ok(Argument { value: encoder, count: 0 })
            }
            (_, ty) => bail!("it takes {ty}"),
        }
    }
}

/// Why some values are not one for each field.
fn mismatch(vertex: &str, fields: &[FieldInfo], values: &[(&str, Value)]) -> Error {
    let names = || fields.iter().map(|field| &field.name);
    if let Some((unknown, _)) = values.iter().find(|(given, _)| names().all(|name| name != given)) {
        return unknown_name("field", unknown, names()).at(vertex);
    }
    let is_set_once = |field: &&FieldInfo| values.iter().filter(|(given, _)| *given == field.name).count() == 1;
    let field = fields.iter().find(|field| !is_set_once(field)).expect("the values would match otherwise");
    Error::new(format_args!("it must be set once, to {}", field.ty))
        .at(format_args!("{vertex}, field `{}`", field.name))
}
