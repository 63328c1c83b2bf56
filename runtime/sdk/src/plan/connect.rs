//! Gives a vertex's fields their values.

use super::{ComputeSet, Encoded, Graph, Tensor, graph::call};
use crate::Scalar;
use tilerun_abi::{Connection, Region, ValueKind};

/// Room for so many spares most vertices any growing.
const USUAL_FIELDS: usize = 16;
const USUAL_TENSORS: usize = 6;

/// A vertex whose fields are being set. Set every one, then [`add`](Self::add) it.
#[must_use = "the vertex is not in the graph until `add` is called"]
pub struct VertexBuilder<'a> {
    graph: &'a Graph<'a>,
    set: ComputeSet,
    tile: usize,
    name: &'a str,
    connections: Vec<Connection<'a>>,
    regions: Vec<Region>,
}

impl<'a> VertexBuilder<'a> {
    pub(super) fn new(graph: &'a Graph<'a>, set: ComputeSet, tile: usize, name: &'a str) -> Self {
        Self {
            graph,
            set,
            tile,
            name,
            connections: Vec::with_capacity(USUAL_FIELDS),
            regions: Vec::with_capacity(USUAL_TENSORS),
        }
    }

    fn connect(mut self, field: &'a str, kind: ValueKind, bits: u64) -> Self {
        self.connections.push(Connection { field: field.into(), kind, bits });
        self
    }

    /// Sets a tensor field.
    pub fn tensor(self, field: &'a str, tensor: &Tensor) -> Self {
        self.list(field, [*tensor])
    }

    /// Sets a [`List`](crate::List) field.
    pub fn list(mut self, field: &'a str, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        let before = self.regions.len();
        self.regions.extend(tensors.into_iter().map(|tensor| *tensor.region()));
        let count = self.regions.len() - before;
        self.connect(field, ValueKind::REGIONS, count as u64)
    }

    /// Sets a scalar field from any number that its type can hold, or a `bool`.
    pub fn scalar(self, field: &'a str, value: impl Into<Scalar>) -> Self {
        let (kind, bits) = match value.into() {
            Scalar::Bool(value) => (ValueKind::BOOL, value.into()),
            Scalar::Integer(value @ ..0) => (ValueKind::SIGNED, value.max(i64::MIN.into()) as u64),
            Scalar::Integer(value) => (ValueKind::UNSIGNED, value.min(u64::MAX.into()) as u64),
            Scalar::Float(value) => (ValueKind::FLOAT, value.to_bits()),
            _ => (ValueKind(tilerun_abi::NONE), 0),
        };
        self.connect(field, kind, bits)
    }

    /// Sets a [`Prepared`](crate::Prepared) field.
    pub fn prepared<T>(self, field: &'a str, encoded: Encoded<T>) -> Self {
        self.connect(field, ValueKind::STATE, encoded.id.into())
    }

    /// Adds the vertex to its compute set.
    pub fn add(self) {
        let connections = self.connections.as_slice().into();
        let regions = self.regions.as_slice().into();
        call!(self.graph, add_vertex(self.set.0, self.tile, self.name.into(), connections, regions));
    }
}

/// The scalar that a connection holds, if it holds one.
pub fn scalar_from_connection(connection: &Connection) -> Option<Scalar> {
    match connection.kind {
        ValueKind::BOOL => Some((connection.bits != 0).into()),
        ValueKind::UNSIGNED => Some(connection.bits.into()),
        ValueKind::SIGNED => Some((connection.bits as i64).into()),
        ValueKind::FLOAT => Some(f64::from_bits(connection.bits).into()),
        _ => None,
    }
}
