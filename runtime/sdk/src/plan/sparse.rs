//! Sparse operands, and how an op has them encoded in its own form.

use super::{
    Encoded, Encoding, Graph, Operand, Tensor,
    encoding::{Body, keeping_state},
    graph::call,
};
use crate::{DType, PatternRef, Result, ensure};
use tilerun_abi::{NONE, PatternParts};

/// A sparse matrix: a pattern ([`Graph::pattern`]) and values in its order.
///
/// The values of a program's input are with the host, where only an encoder ([`Graph::encode`]) sees them. Those of a
/// step's result are in a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sparse {
    pub(super) pattern: u32,
    pub(super) values: Tensor,
}

impl Sparse {
    /// The values' type.
    pub fn dtype(&self) -> DType {
        self.values.dtype()
    }

    /// The values of a step's result, or `None` for an input of the program. The tensor has a row for each block, and
    /// if the pattern may change, spare rows after them.
    pub fn values(&self) -> Option<Tensor> {
        (self.values.region().variable != NONE).then_some(self.values)
    }

    /// A matrix on the same pattern, also when that changes. `values` is a whole variable, shaped as in
    /// [`values`](Self::values).
    #[must_use]
    pub fn with_values(self, values: Tensor) -> Self {
        Self { values, ..self }
    }

    /// Whether the two have one pattern between them, now and after any change.
    pub fn shares_pattern(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }

    /// Names this matrix within its program. With it in a key of [`Graph::memo`], steps share one encoding.
    pub fn key(&self) -> String {
        format!("sparse {}/{}", self.pattern, self.values.region().variable)
    }
}

impl<'a> Graph<'a> {
    /// The pattern that a sparse operand has as the program is compiled.
    pub fn pattern(&self, sparse: &Sparse) -> PatternRef<'a> {
        pattern_from_parts(call!(self, pattern(sparse.pattern)))
    }

    /// A sparse matrix on a new pattern. `values` is a whole variable with a row for each block.
    pub fn sparse(&mut self, pattern: PatternRef, values: Tensor) -> Sparse {
        Sparse { pattern: call!(self, add_pattern(pattern_parts(pattern))), values }
    }

    /// Says that this step copes with a new pattern of the same shape and block, through its encoders. Unless every
    /// step that takes the operand says so, a session accepts only new values.
    pub fn allow_new_patterns(&mut self, sparse: &Sparse) {
        call!(self, allow_new_patterns(sparse.pattern));
    }

    /// Has the host fill `outputs`, whole new variables that no vertex writes, from a sparse operand.
    ///
    /// `encoder` runs as a session starts, and again whenever the operand's pattern or the host's values change. It
    /// costs no cycles. If it fails, the session keeps the operand that it had.
    pub fn encode(
        &mut self,
        sparse: &Sparse,
        outputs: &[Tensor],
        encoder: impl Fn(&mut Encoding) -> Result<()> + Send + Sync + 'static,
    ) {
        self.add_encoder(sparse, outputs, Box::new(move |encoding, _| encoder(encoding)));
    }

    /// Like [`encode`](Self::encode), but `encoder` also keeps a `T` up to date, which vertices read through a
    /// [`Prepared`](crate::Prepared) field. A `T` has no size in tile memory, so only `host` programs can have one.
    pub fn prepare<T: Default + Send + Sync + 'static>(
        &mut self,
        sparse: &Sparse,
        outputs: &[Tensor],
        encoder: impl Fn(&mut Encoding, &mut T) -> Result<()> + Send + Sync + 'static,
    ) -> Encoded<T> {
        Encoded::new(self.add_encoder(sparse, outputs, keeping_state(encoder)))
    }

    /// The operand's values as a tensor with a row for each block. For an input of the program this is a new variable
    /// of `capacity` rows, the spare ones zero; a step's result keeps the rows that it has.
    pub fn values_of(&mut self, sparse: &Sparse, capacity: usize) -> Tensor {
        sparse.values().unwrap_or_else(|| {
            let tensor = self.variable("values", sparse.dtype(), &[capacity, self.pattern(sparse).block().pow(2)]);
            self.encode(sparse, &[tensor], move |encoding| {
                let blocks = encoding.pattern().block_count();
                ensure!(blocks <= capacity, "the pattern has {blocks} blocks, but there is room for {capacity}");
                if let (Some(values), Some(bytes)) = (encoding.value_bytes(), encoding.output_bytes(0)) {
                    let (used, spare) = bytes.split_at_mut(values.len());
                    used.copy_from_slice(values);
                    spare.fill(0);
                }
                Ok(())
            });
            tensor
        })
    }

    /// Tells the profile at which rows and columns, counted in elements, the plan cuts a sparse operand.
    pub fn describe_partition(&mut self, sparse: &Sparse, rows: &[usize], columns: &[usize]) {
        call!(self, describe_partition(sparse.pattern, rows.into(), columns.into()));
    }

    fn add_encoder(&mut self, sparse: &Sparse, outputs: &[Tensor], body: Body) -> u32 {
        let operand = Operand::from(*sparse);
        let (variables, encoder) = self.encoder(&operand, outputs, body);
        call!(self, add_encoder(&operand.to_abi(), variables.as_slice().into(), encoder))
    }
}

/// A pattern as it crosses the ABI.
pub fn pattern_parts(pattern: PatternRef) -> PatternParts {
    let offsets = pattern.offsets().into();
    let columns = pattern.columns().into();
    PatternParts { shape: pattern.shape(), block: pattern.block(), offsets, columns }
}

/// A pattern that has crossed the ABI.
pub fn pattern_from_parts(parts: PatternParts) -> PatternRef {
    PatternRef::from_parts(parts.shape, parts.block, parts.offsets.as_slice(), parts.columns.as_slice())
}
