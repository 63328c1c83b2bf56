//! A graph's compute sets: what their vertices are given, and how that reaches the builder.

use super::{
    Action, Graph, Tensor,
    lowering::{Effects, Lowering},
    pieces::Piece,
};
use crate::{
    Context, DType, FieldInfo, FieldType, Result, Scalar, SeenAs, TensorType,
    graph::Value,
    plugins::Item,
    step::{add_values, values_of},
};
use serde_json::json;
use std::collections::BTreeSet;
use tilerun_abi::Region;
use tilerun_model::{bail, ensure, limits, unknown_name};

/// Vertices that run together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ComputeSet(pub usize);

/// One instance of a type of vertex.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Vertex(pub usize);

pub(super) struct RecordedSet {
    name: String,
    vertices: Vec<usize>,
    pub sequels: Vec<Action>,
}

pub(super) struct RecordedVertex {
    ty: Item,
    tile: Option<usize>,
    fields: Vec<Given>,
}

#[derive(Clone)]
enum Given {
    /// The value of a scalar field, or the entries of a vector that is part of the vertex.
    Numbers(Vec<Scalar>),
    /// The tensor of a field, or the entries of a list.
    Tensors(Vec<Option<Tensor>>),
}

const ZERO: Scalar = Scalar::Integer(0);

impl Graph {
    /// An empty compute set. Reports call it `name`.
    pub fn add_compute_set(&mut self, name: &str) -> ComputeSet {
        self.sets.push(RecordedSet { name: name.into(), vertices: Vec::new(), sequels: Vec::new() });
        ComputeSet(self.sets.len() - 1)
    }

    /// Has an action follow a compute set wherever that is executed. So a call of an op can stand in for vertices.
    pub fn add_sequel(&mut self, set: ComputeSet, sequel: Action) -> Result<()> {
        let Some(set) = self.sets.get_mut(set.0) else { bail!("a compute set is of another graph") };
        set.sequels.push(sequel);
        Ok(())
    }

    /// A vertex of one of the plugins' types. It needs a tile and all its tensors. Its other fields start as zeros.
    pub fn add_vertex(&mut self, set: ComputeSet, name: &str) -> Result<Vertex> {
        let (ty, info) = self.plugins.vertex(name)?;
        let Some(set) = self.sets.get_mut(set.0) else { bail!("a compute set is of another graph") };
        let unset = |field: &FieldInfo| match field.ty {
            FieldType::Tensor(TensorType { seen_as: SeenAs::Values, .. }) => Given::Numbers(Vec::new()),
            FieldType::Tensor(tensor) => Given::Tensors(vec![None; usize::from(!tensor.list)]),
            _ => Given::Numbers(vec![ZERO]),
        };
        set.vertices.push(self.vertices.len());
        self.vertices.push(RecordedVertex { ty, tile: None, fields: info.fields.iter().map(unset).collect() });
        Ok(Vertex(self.vertices.len() - 1))
    }

    /// Its variables, and for each compute set the vertices with the variables that each field is connected to.
    pub fn outline(&self) -> serde_json::Value {
        let variables =
            self.variables.iter().map(|found| json!({"name": found.name, "dtype": found.dtype, "shape": found.shape}));
        let field = |(info, given): (&FieldInfo, &Given)| {
            let (FieldType::Tensor(ty), Given::Tensors(tensors)) = (info.ty, given) else { return None };
            let variables: BTreeSet<_> =
                tensors.iter().flatten().flat_map(Tensor::pieces).map(|piece| piece.variable).collect();
            Some(json!({"name": info.name, "reads": ty.reads, "writes": ty.writes, "variables": variables}))
        };
        let vertex = |&number: &usize| {
            let RecordedVertex { ty, tile, fields } = &self.vertices[number];
            let info = &self.plugins.loaded()[ty.plugin].manifest.vertices[ty.index];
            json!({"type": info.name, "tile": tile, "fields": Vec::from_iter(info.fields.iter().zip(fields).filter_map(field))})
        };
        let sets = self
            .sets
            .iter()
            .map(|set| json!({"name": set.name, "vertices": Vec::from_iter(set.vertices.iter().map(vertex))}));
        json!({"variables": Vec::from_iter(variables), "compute_sets": Vec::from_iter(sets)})
    }

    /// Puts a vertex on a tile.
    pub fn map_vertex(&mut self, vertex: Vertex, tile: usize) -> Result<()> {
        self.check_tiles(&(tile..tile.saturating_add(1)))?;
        let Some(found) = self.vertices.get_mut(vertex.0) else { bail!("a vertex is of another graph") };
        found.tile = Some(tile);
        Ok(())
    }

    fn change_field(
        &mut self,
        vertex: Vertex,
        name: &str,
        change: impl FnOnce(FieldType, &mut Given) -> Result<()>,
    ) -> Result<()> {
        let Some(found) = self.vertices.get_mut(vertex.0) else { bail!("a vertex is of another graph") };
        let info = &self.plugins.loaded()[found.ty.plugin].manifest.vertices[found.ty.index];
        let Some(place) = info.fields.iter().position(|field| field.name == name) else {
            return Err(unknown_name("field", name, info.fields.iter().map(|field| &field.name)).at(&info.name));
        };
        change(info.fields[place].ty, &mut found.fields[place]).context(|| format!("{}, field `{name}`", info.name))
    }

    /// Connects a field or, given an `entry`, one entry of a list. A whole list gets the entries of the first axis.
    pub fn connect(&mut self, vertex: Vertex, field: &str, entry: Option<usize>, tensor: &Tensor) -> Result<()> {
        self.check_own(tensor)?;
        self.change_field(vertex, field, |ty, given| {
            let (FieldType::Tensor(wanted), Given::Tensors(tensors)) = (ty, given) else {
                bail!("it takes {ty}, and no tensor")
            };
            ensure!(wanted.dtype == tensor.dtype(), "it takes {}, not {}", wanted.dtype, tensor.dtype());
            let rows = tensor.shape().first().copied().unwrap_or(1);
            match entry {
                Some(entry) => {
                    ensure!(wanted.list && entry < limits::DIMENSION, "it has no entry {entry}");
                    tensors.resize(tensors.len().max(entry + 1), None);
                    tensors[entry] = Some(tensor.reshape(&[tensor.len()])?);
                }
                None if wanted.seen_as == SeenAs::Rows => {
                    *tensors = vec![Some(tensor.reshape(&[rows, tensor.shape().iter().skip(1).product()])?)];
                }
                None if wanted.seen_as == SeenAs::Tensors && wanted.list => {
                    let row = |row| tensor.slice(0, row..row + 1)?.reshape(&tensor.shape()[1..]).map(Some);
                    *tensors = (0..rows).map(row).collect::<Result<_>>()?;
                }
                None => *tensors = vec![Some(tensor.clone())],
            }
            Ok(())
        })
    }

    /// Says how many entries a list or a vector of values has.
    pub fn resize_field(&mut self, vertex: Vertex, field: &str, len: usize) -> Result<()> {
        self.change_field(vertex, field, |ty, given| {
            ensure!(len <= limits::DIMENSION, "it cannot have {len} entries");
            match (ty, given) {
                (FieldType::Tensor(_), Given::Numbers(numbers)) => numbers.resize(len, ZERO),
                (FieldType::Tensor(tensor), Given::Tensors(tensors)) if tensor.list => tensors.resize(len, None),
                _ => bail!("it has no size to set"),
            }
            Ok(())
        })
    }

    /// Gives a scalar field its value, or a vector its values from `first` on. An input gets a constant of its own.
    pub fn set_values(&mut self, vertex: Vertex, field: &str, first: usize, values: &[Scalar]) -> Result<()> {
        self.change_field(vertex, field, |ty, given| {
            let is_one_input = matches!(ty, FieldType::Tensor(tensor) if !tensor.writes && !tensor.list);
            if is_one_input && matches!(given, Given::Tensors(_)) {
                *given = Given::Numbers(Vec::new());
            }
            let Given::Numbers(numbers) = given else { bail!("it takes a tensor, and no values") };
            let end = first.saturating_add(values.len());
            let most = if let FieldType::Tensor(_) = ty { limits::DIMENSION } else { 1 };
            ensure!(end <= most, "it cannot have {end} values");
            numbers.resize(numbers.len().max(end), ZERO);
            numbers[first..end].copy_from_slice(values);
            Ok(())
        })
    }
}

/// C++ gives a bool any number, and an integer a bool or a float.
fn suited(number: Scalar, is_bool: bool, is_real: bool) -> Scalar {
    match number {
        Scalar::Integer(whole) if is_bool => Scalar::Bool(whole != 0),
        Scalar::Bool(flag) if !is_bool => Scalar::Integer(flag.into()),
        Scalar::Float(real) if !is_real && real.fract() == 0.0 => suited(Scalar::Integer(real as i128), is_bool, false),
        other => other,
    }
}

/// The copies that put together what is not one region, and take it apart again.
#[derive(Default)]
struct Gathering {
    before: Vec<[Region; 2]>,
    after: Vec<[Region; 2]>,
    effects: Effects,
}

impl Lowering<'_> {
    /// Makes a step of a compute set.
    pub(super) fn lower_set(&mut self, set: ComputeSet) -> Result<(usize, Effects)> {
        let graph = self.graph;
        let Some(RecordedSet { name, vertices, .. }) = graph.sets.get(set.0) else {
            bail!("a compute set is of another graph")
        };
        let info = |ty: Item| &graph.plugins.loaded()[ty.plugin].manifest.vertices[ty.index];
        let types: BTreeSet<_> = vertices.iter().map(|&vertex| info(graph.vertices[vertex].ty).name.as_str()).collect();
        let mut gathering = Gathering::default();
        let step = self.add_step(&Vec::from_iter(types).join(", "), name, |lowering| {
            let own = lowering.builder.add_compute_set(name);
            for vertex in vertices.iter().map(|&vertex| &graph.vertices[vertex]) {
                crate::checkpoint()?;
                let info = info(vertex.ty);
                let Some(tile) = vertex.tile else { bail!("a vertex {} has no tile", info.name) };
                let mut regions = Vec::with_capacity(info.fields.len());
                for (field, given) in info.fields.iter().zip(&vertex.fields) {
                    let connected = lowering.regions_of_field(field, given, tile, &mut gathering);
                    regions.push(connected.context(|| format!("{}, field `{}`", info.name, field.name))?);
                }
                let values = info.fields.iter().zip(&vertex.fields).zip(&regions).map(|((field, given), regions)| {
                    let value = match (field.ty, given) {
                        (FieldType::Tensor(_), _) | (_, Given::Tensors(_)) => Value::Tensors(regions),
                        (ty, Given::Numbers(numbers)) => {
                            Value::Scalar(suited(numbers[0], ty == FieldType::Bool, ty == FieldType::Float))
                        }
                    };
                    (field.name.as_str(), value)
                });
                lowering.builder.add_vertex(own, tile, &info.name, &values.collect::<Vec<_>>())?;
            }
            lowering.builder.describe_plan(&format!("{} vertices", vertices.len()), 0.0);
            lowering.builder.copy("gather", &gathering.before)?;
            lowering.builder.execute(own)?;
            lowering.builder.copy("scatter", &gathering.after)
        })?;
        Ok((step, gathering.effects))
    }

    fn regions_of_field(
        &mut self,
        field: &FieldInfo,
        given: &Given,
        tile: usize,
        gathering: &mut Gathering,
    ) -> Result<Vec<Region>> {
        let FieldType::Tensor(ty) = field.ty else { return Ok(Vec::new()) };
        let tensors = match given {
            Given::Tensors(tensors) => tensors,
            Given::Numbers(numbers) => {
                let suit = |&number| suited(number, ty.dtype == DType::Bool, ty.dtype.is_real());
                let values = values_of(ty.dtype, &numbers.iter().map(suit).collect::<Vec<_>>())?;
                return Ok(vec![add_values(&mut self.builder, &field.name, &values)?]);
            }
        };
        let mut regions = Vec::with_capacity(tensors.len());
        for tensor in tensors {
            let Some(tensor) = tensor else { bail!("it is not connected") };
            let pieces = tensor.pieces();
            gathering.effects.note(&pieces, ty.reads, ty.writes);
            match self.regions_in_place(tensor, &pieces, ty)? {
                Some(found) => regions.extend(found),
                None => regions.push(self.gather(tensor, &pieces, (ty, tile), gathering)?),
            }
        }
        Ok(regions)
    }

    /// `None` if the field cannot take the pieces where they lie.
    fn regions_in_place(&mut self, tensor: &Tensor, pieces: &[Piece], ty: TensorType) -> Result<Option<Vec<Region>>> {
        let may_be_several = ty.list && ty.seen_as != SeenAs::Tensors;
        let are_in_order = pieces.iter().all(|piece| piece.lattice.fills_its_positions());
        if pieces.is_empty() || !are_in_order || pieces.len() > 1 && !may_be_several {
            return Ok(None);
        }
        let regions = pieces.iter().map(|piece| self.region(piece)).collect::<Result<Vec<_>>>()?;
        let shaped = |region: Region| {
            let view = self.builder.graph.tensor(&region);
            let view = match ty.seen_as {
                SeenAs::Rows => in_rows(view, *tensor.shape().last()?)?,
                SeenAs::Tensors if tensor.shape().len() <= limits::RANK => view.try_reshape(tensor.shape())?,
                _ => view,
            };
            Some(*view.region())
        };
        Ok(regions.into_iter().map(shaped).collect())
    }

    /// A variable on the vertex's tile that stands in for the tensor.
    fn gather(
        &mut self,
        tensor: &Tensor,
        pieces: &[Piece],
        (ty, tile): (TensorType, usize),
        gathering: &mut Gathering,
    ) -> Result<Region> {
        let whole = *self.builder.add_variable("a vertex's gathered field", tensor.dtype(), tensor.shape())?.region();
        self.builder.map(&whole, tile)?;
        // A vertex may leave some of an output as it was, so that is gathered too.
        for piece in pieces {
            let [home, copy] = self.pair(piece, whole.variable)?;
            gathering.before.push([home, copy]);
            gathering.after.extend(ty.writes.then_some([copy, home]));
        }
        Ok(whole)
    }
}

/// The same elements with a last axis of `len`, if strides can say so.
fn in_rows(view: tilerun_sdk::Tensor, len: usize) -> Option<tilerun_sdk::Tensor> {
    let with_outer_axes = |kept: usize| {
        let (outer, inner) = view.shape().split_at(kept);
        let elements: usize = inner.iter().product();
        let fits = elements.is_multiple_of(len) && kept + 2 <= limits::RANK;
        fits.then(|| view.try_reshape(&[outer, &[elements / len, len]].concat()))?
    };
    (0..=view.rank()).find_map(with_outer_axes)
}
