//! Copies a model's file without its tensors' raw data, and counts what the rest will become once it is decoded.
//!
//! The decoder cannot be stopped, and two bytes of a file may become a message of hundreds. So the limits apply here.

use super::{
    proto::*,
    source::{PIECE_BYTES, Source},
};
use crate::limits;
use std::ops::Range;
use tilerun_memory::check_memory;
use tilerun_model::{Result, bail, ensure};

pub const NOT_A_MODEL: &str = "it is cut short, or is no ONNX model";

/// A decoded list may have as much room again, and the importer makes lists of its own from it.
const COPIES_OF_GRAPH: u64 = 4;
/// A tensor's values are checked again when they are read.
const COPIES_OF_VALUES: u64 = 2;
/// What the allocator takes for a short text.
const TEXT_BYTES: usize = size_of::<String>() + 32;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    OperatorSet,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    Entry,
    SparseTensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    Dimension,
}

enum Field {
    /// A message, and its size once it is decoded.
    Message(Kind, usize),
    /// One of a list of texts.
    Text,
    /// Some of a list of variable-length integers.
    Integers,
    /// Likewise, or floats, as a tensor's values: the most bytes that one byte of them becomes.
    Values(u64),
    RawData,
    /// It takes no more memory than it has bytes.
    Plain,
}

impl Kind {
    /// As [`proto`](super::proto) has them.
    fn field(self, tag: u64) -> Field {
        match (self, tag) {
            (Self::Model, 7) => Field::Message(Self::Graph, 0),
            (Self::Model, 25) => Field::Message(Self::Function, size_of::<FunctionProto>()),
            (Self::Model, 8) | (Self::Function, 9) => Field::Message(Self::OperatorSet, size_of::<OperatorSetProto>()),
            (Self::Graph, 1) | (Self::Function, 7) => Field::Message(Self::Node, size_of::<NodeProto>()),
            (Self::Graph, 11 | 12) => Field::Message(Self::ValueInfo, size_of::<ValueInfoProto>()),
            (Self::Graph | Self::Attribute, 5) | (Self::SparseTensor, 1 | 2) => {
                Field::Message(Self::Tensor, size_of::<TensorProto>())
            }
            (Self::Graph, 15) | (Self::Attribute, 22) => {
                Field::Message(Self::SparseTensor, size_of::<SparseTensorProto>())
            }
            (Self::Attribute, 6) => Field::Message(Self::Graph, size_of::<GraphProto>()),
            (Self::Node, 5) | (Self::Function, 11) => Field::Message(Self::Attribute, size_of::<AttributeProto>()),
            (Self::Model, 14) | (Self::Tensor, 13) => Field::Message(Self::Entry, size_of::<EntryProto>()),
            (Self::ValueInfo, 2) => Field::Message(Self::Type, 0),
            (Self::Type, 1 | 8) => Field::Message(Self::TensorType, 0),
            (Self::TensorType, 2) => Field::Message(Self::Shape, 0),
            (Self::Shape, 1) => Field::Message(Self::Dimension, size_of::<DimensionProto>()),
            (Self::Node, 1 | 2) | (Self::Function, 4 | 5) | (Self::Attribute, 9) => Field::Text,
            (Self::Attribute, 8) | (Self::Tensor, 1) | (Self::SparseTensor, 3) => Field::Integers,
            (Self::Tensor, 4) => Field::Values(1),
            (Self::Tensor, 5) => Field::Values(4),
            (Self::Tensor, 7) => Field::Values(8),
            (Self::Tensor, 9) => Field::RawData,
            _ => Field::Plain,
        }
    }
}

/// The file as a protobuf in which each `raw_data` holds only its [`place`].
pub fn skim(source: Source) -> Result<Vec<u8>> {
    let reader = Reader { source, position: 0, buffer: Vec::new(), used: 0 };
    let mut skimmer = Skimmer { reader, copy: Vec::new(), open_graphs: 0, nodes: 0, entries: 0, decoded_bytes: 0 };
    skimmer.message(Kind::Model, source.length())?;
    check_memory(skimmer.decoded_bytes, "its graph")?;
    Ok(skimmer.copy)
}

/// Where in the file a skimmed tensor's raw data is, if it has any.
pub fn place(tensor: &TensorProto) -> Option<Range<u64>> {
    let [start, end] = bytemuck::try_pod_read_unaligned::<[u64; 2]>(&tensor.raw_data).ok()?;
    (start < end).then_some(start..end)
}

struct Skimmer<'a> {
    reader: Reader<'a>,
    copy: Vec<u8>,
    open_graphs: usize,
    nodes: usize,
    entries: usize,
    decoded_bytes: u64,
}

impl Skimmer<'_> {
    /// Copies the fields before `end`.
    fn message(&mut self, kind: Kind, end: u64) -> Result<()> {
        const VARIABLE: u64 = 0;
        const EIGHT_BYTES: u64 = 1;
        const WITH_LENGTH: u64 = 2;
        const FOUR_BYTES: u64 = 5;

        while self.reader.position < end {
            let key = self.reader.integer()?;
            let field = kind.field(key >> 3);
            ensure!(key >> 3 != 0, "{NOT_A_MODEL}");
            self.put_integer(key)?;
            let length = match key & 7 {
                VARIABLE => {
                    let integer = self.reader.integer()?;
                    self.put_integer(integer)?;
                    self.count(&field, 1)?;
                    continue;
                }
                EIGHT_BYTES => 8,
                FOUR_BYTES => 4,
                WITH_LENGTH => self.reader.integer()?,
                _ => bail!("{NOT_A_MODEL}"),
            };
            ensure!(self.reader.position.saturating_add(length) <= end, "{NOT_A_MODEL}");
            self.count(&field, length)?;
            match field {
                _ if key & 7 != WITH_LENGTH => self.copy_bytes(length)?,
                Field::Message(inner, _) => self.inner_message(inner, length)?,
                Field::RawData => self.leave_in_file(length)?,
                _ => self.put_integer(length).and_then(|()| self.copy_bytes(length))?,
            }
        }
        ensure!(self.reader.position == end, "{NOT_A_MODEL}");
        Ok(())
    }

    /// Its new length is known only afterwards, so that gets a fixed number of bytes.
    fn inner_message(&mut self, kind: Kind, length: u64) -> Result<()> {
        const LENGTH_BYTES: usize = 5;

        self.put(&[0; LENGTH_BYTES])?;
        let start = self.copy.len();
        let graphs_outside = self.open_graphs;
        self.open_graphs += usize::from(kind == Kind::Graph);
        ensure!(
            self.open_graphs <= 1 + limits::NESTING,
            "its graphs nest deeper than the limit of {}",
            limits::NESTING
        );
        self.message(kind, self.reader.position + length)?;
        self.open_graphs = graphs_outside;
        let new_length = (self.copy.len() - start) as u64;
        for (number, byte) in self.copy[start - LENGTH_BYTES..start].iter_mut().enumerate() {
            let goes_on = if number + 1 < LENGTH_BYTES { 0x80 } else { 0 };
            *byte = ((new_length >> (7 * number)) as u8 & 0x7f) | goes_on;
        }
        Ok(())
    }

    fn leave_in_file(&mut self, length: u64) -> Result<()> {
        let place = [self.reader.position, self.reader.position + length];
        self.reader.skip(length);
        self.put_integer(size_of_val(&place) as u64)?;
        self.put(bytemuck::bytes_of(&place))
    }

    /// Notes a field of `length` bytes.
    fn count(&mut self, field: &Field, length: u64) -> Result<()> {
        self.nodes += usize::from(matches!(field, Field::Message(Kind::Node, _)));
        self.entries += usize::from(matches!(field, Field::Message(..) | Field::Text | Field::RawData));
        ensure!(self.nodes <= limits::NODES, "it has more nodes than the limit of {}", limits::NODES);
        ensure!(
            self.entries <= limits::GRAPH_ENTRIES,
            "it has more names, attributes and tensors than the limit of {}",
            limits::GRAPH_ENTRIES
        );
        self.decoded_bytes += match *field {
            Field::Message(_, size) => COPIES_OF_GRAPH * size as u64,
            Field::Text => COPIES_OF_GRAPH * (TEXT_BYTES as u64 + length),
            Field::Integers => COPIES_OF_GRAPH * size_of::<i64>() as u64 * length,
            Field::Values(growth) => COPIES_OF_VALUES * growth * length,
            Field::RawData => TEXT_BYTES as u64,
            Field::Plain => COPIES_OF_GRAPH * length,
        };
        Ok(())
    }

    fn copy_bytes(&mut self, length: u64) -> Result<()> {
        self.make_room(length as usize)?;
        let end = self.reader.position + length;
        while self.reader.position < end {
            self.copy.extend_from_slice(self.reader.some((end - self.reader.position) as usize)?);
        }
        Ok(())
    }

    fn put_integer(&mut self, mut integer: u64) -> Result<()> {
        while integer >= 0x80 {
            self.put(&[integer as u8 | 0x80])?;
            integer >>= 7;
        }
        self.put(&[integer as u8])
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.make_room(bytes.len())?;
        self.copy.extend_from_slice(bytes);
        Ok(())
    }

    fn make_room(&mut self, more: usize) -> Result<()> {
        if self.copy.capacity() - self.copy.len() < more {
            let added = more.max(self.copy.len() / 2).max(PIECE_BYTES);
            check_memory((self.copy.len() + added) as u64, "its graph")?;
            self.copy.reserve_exact(added);
        }
        Ok(())
    }
}

struct Reader<'a> {
    source: Source<'a>,
    position: u64,
    buffer: Vec<u8>,
    /// The bytes of the buffer that lie before `position`.
    used: usize,
}

impl Reader<'_> {
    /// Little is read ahead, since most of what follows a tensor's name is skipped.
    const BUFFER_BYTES: u64 = 16 << 10;

    /// At least one of the next bytes, and at most `most`.
    fn some(&mut self, most: usize) -> Result<&[u8]> {
        if self.used == self.buffer.len() {
            let left = self.source.length() - self.position;
            ensure!(left > 0, "{NOT_A_MODEL}");
            self.buffer.resize(left.min(Self::BUFFER_BYTES) as usize, 0);
            self.source.read_at(self.position, &mut self.buffer)?;
            self.used = 0;
        }
        let start = self.used;
        self.skip(most.min(self.buffer.len() - start) as u64);
        Ok(&self.buffer[start..self.used])
    }

    fn skip(&mut self, length: u64) {
        self.position += length;
        self.used = self.buffer.len().min(self.used + length as usize);
    }

    fn integer(&mut self) -> Result<u64> {
        let mut integer = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.some(1)?[0];
            integer |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(integer);
            }
        }
        bail!("{NOT_A_MODEL}")
    }
}
