//! What a plugin says that it holds. This crosses the plugin boundary as JSON, so keys are only ever added.

use crate::{DType, Result, RuleInfo, ViewKind, bail, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A plugin and all that it registers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// Starts the name of each of its vertices and ops.
    pub name: String,
    /// The version of its crate.
    pub version: String,
    /// The plugins whose vertices its ops use.
    pub requires: Vec<String>,
    /// Tells two builds of one version apart when their sources differ.
    pub source_digest: String,
    /// Its vertices.
    pub vertices: Vec<VertexInfo>,
    /// Its ops.
    pub ops: Vec<OpInfo>,
    /// The element types that it was built to know. The runtime hands it no other.
    #[serde(default = "DType::of_first_abi")]
    pub dtypes: Vec<DType>,
}

/// An op: a planner that a step can name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpInfo {
    /// Such as `demo.scale`.
    pub name: String,
    /// What each input is.
    pub inputs: Vec<String>,
    /// A JSON Schema of the options; its `description` is the op's.
    pub options: serde_json::Value,
    /// How many of the last inputs a step may leave out.
    #[serde(default)]
    pub optional_inputs: usize,
    /// Whether a step may give the last input any number of times.
    #[serde(default)]
    pub variadic: bool,
    /// Whether its dense inputs may be views with any strides. If not, each is a whole row-major variable.
    #[serde(default)]
    pub takes_views: bool,
    /// Whether they may be such views on the host, whatever `takes_views` says.
    #[serde(default)]
    pub takes_views_on_host: bool,
    /// Whether like steps may share one of its plans.
    #[serde(default)]
    pub shares_plans: bool,
    /// The op to suggest to a step that gives this one a sparse matrix where it needs a dense tensor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sparse_counterpart: Option<String>,
    /// What its modelled cycles have been compared with.
    #[serde(default)]
    pub compared_with: Evidence,
    /// The operators of model files that it serves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<String>,
    /// The formulas that it takes the place of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fuses: Vec<String>,
    /// Its rules for rewriting a model, those of its formulas first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleInfo>,
    /// How its result looks at its input, if it copies nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<ViewKind>,
}

/// What the modelled cycles of a kind of step have been compared with, which says how far to trust them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Evidence {
    /// Measurements on a chip.
    Hardware,
    /// They were counted as C++ vertices ran, by rules that were compared with a few such vertices on a chip.
    Counted,
    /// The figures of the vendor's own model of the chip.
    VendorModel,
    /// Nothing: the cycles follow from formulas alone.
    #[default]
    #[serde(other)]
    Nothing,
}

impl OpInfo {
    /// How many inputs a step may give.
    pub fn input_counts(&self) -> std::ops::RangeInclusive<usize> {
        let listed = self.inputs.len();
        listed.saturating_sub(self.optional_inputs)..=if self.variadic { usize::MAX } else { listed }
    }
}

/// A type of vertex.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VertexInfo {
    /// Such as `demo::Scale<float>`.
    pub name: String,
    /// What it computes.
    pub doc: String,
    /// How it uses a tile's workers.
    pub kind: VertexKind,
    /// Its fields, in order.
    pub fields: Vec<FieldInfo>,
    /// Whether its cycles are counted as it runs. Its estimator then tells those of the thread's last call.
    #[serde(default)]
    pub is_counted: bool,
}

/// How a vertex uses its tile's workers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum VertexKind {
    /// Runs on one worker, side by side with others of its kind.
    #[default]
    Worker,
    /// Runs once on every worker, each told its id.
    Multi,
    /// Owns the tile: runs once, and deals work to the workers as it sees fit.
    Supervisor,
}

/// One field of a vertex.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FieldInfo {
    /// Its name.
    pub name: String,
    /// What it means.
    pub doc: String,
    /// What it takes.
    #[serde(rename = "type")]
    pub ty: FieldType,
}

impl FieldInfo {
    #[doc(hidden)]
    pub fn new(name: &str, doc: &str, ty: FieldType) -> Self {
        Self { name: name.into(), doc: doc.into(), ty }
    }
}

/// What a field takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FieldType {
    /// One tensor, or a list of them.
    Tensor(TensorType),
    /// `true` or `false`.
    Bool,
    /// An unsigned integer of this many bits.
    Unsigned(u32),
    /// A signed integer of this many bits.
    Signed(u32),
    /// An `f32`.
    Float,
    /// The state of one of the plugin's own encoders.
    Prepared,
}

/// The tensors that a field takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorType {
    /// Their elements' type.
    pub dtype: DType,
    /// Whether the vertex needs their content.
    pub reads: bool,
    /// Whether the vertex changes their content.
    pub writes: bool,
    /// Whether the vertex takes any strides; if not, the runtime gathers each into one piece.
    pub strided: bool,
    /// Whether the field takes any number of tensors, not exactly one.
    pub list: bool,
    /// How the vertex sees them.
    #[serde(default)]
    pub seen_as: SeenAs,
}

/// How a vertex sees the tensors of a field. A Rust vertex sees tensors, and a C++ vertex any of the others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SeenAs {
    /// With their shapes.
    #[default]
    Tensors,
    /// As one element.
    Scalar,
    /// As all the elements, in row-major order.
    Vector,
    /// As the rows along their last axes, one tensor after another.
    Rows,
    /// As a vector that is part of the vertex itself, and so is given values and not connected.
    Values,
}

impl TensorType {
    #[doc(hidden)]
    pub const fn new(dtype: DType, reads: bool, writes: bool) -> Self {
        Self { dtype, reads, writes, strided: false, list: false, seen_as: SeenAs::Tensors }
    }
}

/// A value for a scalar field.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// For a `bool`.
    Bool(bool),
    /// For any number that can hold it.
    Integer(i128),
    /// For an `f32`.
    Float(f64),
}

macro_rules! scalars {
    ($($variant:ident as $wide:ty: $($narrow:ty),+;)*) => {$($(
        impl From<$narrow> for Scalar {
            fn from(value: $narrow) -> Self {
                Self::$variant(value as $wide)
            }
        }
    )+)*};
}
scalars! {
    Bool as bool: bool;
    Integer as i128: u16, u32, u64, usize, i16, i32, i64, isize;
    Float as f64: f32, f64;
}

impl Scalar {
    /// The bits that a field of type `ty` is given.
    #[doc(hidden)]
    pub fn to_bits(self, ty: FieldType) -> Result<u64> {
        let integer = |value: i128, range: std::ops::Range<i128>| {
            ensure!(range.contains(&value), "{value} does not fit {ty}");
            Ok(value as u64)
        };
        match (self, ty) {
            (Self::Bool(value), FieldType::Bool) => Ok(value.into()),
            (Self::Integer(value), FieldType::Unsigned(bits)) => integer(value, 0..1 << bits.min(64)),
            (Self::Integer(value), FieldType::Signed(bits)) => {
                let half = 1 << (bits.clamp(1, 64) - 1);
                integer(value, -half..half)
            }
            (Self::Integer(value), FieldType::Float) => Self::Float(value as f64).to_bits(ty),
            (Self::Float(value), FieldType::Float) => {
                ensure!((value as f32).is_finite() || !value.is_finite(), "{value:e} does not fit {ty}");
                Ok((value as f32).to_bits().into())
            }
            (Self::Bool(value), _) => bail!("expected {ty}, not {value}"),
            (Self::Integer(value), _) => bail!("expected {ty}, not {value}"),
            (Self::Float(value), _) => bail!("expected {ty}, not {value:?}"),
        }
    }
}

impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(TensorType { dtype, seen_as: SeenAs::Values, .. }) => write!(f, "{dtype} values"),
            Self::Tensor(TensorType { dtype, reads, writes, list, seen_as, .. }) => {
                let access = match (reads, writes) {
                    (true, true) => "in-out",
                    (false, true) => "output",
                    _ => "input",
                };
                let form = match seen_as {
                    SeenAs::Scalar => " scalar",
                    SeenAs::Rows => " rows",
                    _ if *list => " list",
                    _ => "",
                };
                write!(f, "{dtype} {access}{form}")
            }
            Self::Bool => f.write_str("bool"),
            Self::Unsigned(bits) => write!(f, "u{bits}"),
            Self::Signed(bits) => write!(f, "i{bits}"),
            Self::Float => f.write_str("f32"),
            Self::Prepared => f.write_str("data prepared by an op"),
        }
    }
}
