//! A vertex's class: where its fields are, and what each takes. The numbers come from `entry.hpp`.

use crate::classes::Class;
use serde::{Deserialize, Serialize};
use tilerun_model::{DType, FieldInfo, FieldType, SeenAs, TensorType, VertexInfo, VertexKind};

#[derive(Clone, Serialize, Deserialize)]
pub struct VertexClass {
    pub name: String,
    pub kind: VertexKind,
    pub bytes: usize,
    pub alignment: usize,
    /// Whether its code for the chip is in an assembly file.
    pub is_external: bool,
    pub fields: Vec<Field>,
    /// A member that is meant to be connected, but to a type that no tensor has.
    pub unsupported_member: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub offset: usize,
    pub shape: Shape,
    pub dtype: DType,
    /// An element may be a vector of several `dtype`s.
    pub element_bytes: usize,
    pub is_signed: bool,
    pub reads: bool,
    pub writes: bool,
    /// That of each row.
    pub alignment: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// `float`
    Number,
    /// `Input<float>`
    Scalar,
    /// `Input<Vector<float>>`
    Vector,
    /// `Vector<Input<Vector<float>>>`, or `Input<VectorList<float>>`
    Rows,
    /// `Vector<Input<float>>`
    Scalars,
    /// `Vector<float>`
    Values,
}

impl VertexClass {
    /// `None` if there are too few numbers.
    pub fn new(class: &Class, numbers: &[usize]) -> Option<Self> {
        const KINDS: [VertexKind; 3] = [VertexKind::Worker, VertexKind::Multi, VertexKind::Supervisor];
        const SHAPES: [Shape; 6] =
            [Shape::Number, Shape::Scalar, Shape::Vector, Shape::Rows, Shape::Scalars, Shape::Values];

        let (&[kind, bytes, alignment, is_external], members) = numbers.split_first_chunk()?;
        let mut vertex = Self {
            name: class.name.clone(),
            kind: *KINDS.get(kind)?,
            bytes,
            alignment,
            is_external: is_external != 0,
            fields: Vec::new(),
            unsupported_member: None,
        };
        for (name, numbers) in class.members.iter().zip(members.as_chunks().0) {
            let &[offset, shape, dtype, element_bytes, is_signed, direction, alignment] = numbers;
            // Any other member is the vertex's own, and starts as zeros.
            let Some(shape) = shape.checked_sub(1) else { continue };
            let Some((&shape, &dtype)) = SHAPES.get(shape).zip(DType::ALL.get(dtype)) else {
                vertex.unsupported_member.get_or_insert(name.clone());
                continue;
            };
            vertex.fields.push(Field {
                name: name.clone(),
                offset,
                shape,
                dtype,
                element_bytes,
                is_signed: is_signed != 0,
                reads: direction & 1 != 0,
                writes: direction & 2 != 0,
                alignment,
            });
        }
        Some(vertex)
    }

    /// What the runtime is told of it.
    pub fn info(&self) -> VertexInfo {
        let mut info = VertexInfo::default();
        info.name = self.name.clone();
        info.doc = "A C++ vertex, whose cycles are counted as it runs.".into();
        info.kind = self.kind;
        info.fields = self.fields.iter().map(|field| FieldInfo::new(&field.name, "", field.ty())).collect();
        info.is_counted = true;
        info
    }
}

impl Field {
    fn ty(&self) -> FieldType {
        let bits = 8 * self.element_bytes as u32;
        let seen_as = match self.shape {
            Shape::Number if self.dtype == DType::Bool => return FieldType::Bool,
            Shape::Number if self.dtype.is_real() => return FieldType::Float,
            Shape::Number if self.is_signed => return FieldType::Signed(bits),
            Shape::Number => return FieldType::Unsigned(bits),
            Shape::Scalar if self.element_bytes == self.dtype.size() => SeenAs::Scalar,
            Shape::Scalar | Shape::Vector | Shape::Scalars => SeenAs::Vector,
            Shape::Rows => SeenAs::Rows,
            Shape::Values => SeenAs::Values,
        };
        let mut tensor = TensorType::new(self.dtype, self.reads, self.writes);
        tensor.seen_as = seen_as;
        tensor.list = matches!(self.shape, Shape::Rows | Shape::Scalars);
        // The runtime would not read an output that it gathers, and a vertex may leave some of one as it was.
        tensor.strided = true;
        FieldType::Tensor(tensor)
    }
}
