//! Sparse operands, and the encoders that turn them into an op's own form.

use super::{Graph, Operand, Tensor, graph::call};
use crate::{DType, Element, Error, PatternRef, Result, ensure, shim::guard, vertex::State};
use std::marker::PhantomData;
use tilerun_abi::{EncodeCall, Encoder, NONE, Object, PatternParts, TextSink};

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
}

/// Names the `T` that [`Graph::prepare`] keeps, for [`VertexBuilder::prepared`](crate::VertexBuilder::prepared).
pub struct Encoded<T> {
    pub(super) id: u32,
    state: PhantomData<fn() -> T>,
}

impl<T> Clone for Encoded<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Encoded<T> {}

/// What an encoder reads and writes.
pub struct Encoding<'a> {
    pattern: PatternRef<'a>,
    numbers: bool,
    values: Option<(DType, &'a [u8])>,
    outputs: Vec<(DType, Option<&'a mut [u8]>)>,
}

impl<'a> Encoding<'a> {
    /// The operand's pattern as it is now.
    pub fn pattern(&self) -> PatternRef<'a> {
        self.pattern
    }

    /// The operand's values, if it is an input of the program and the session computes numbers.
    ///
    /// # Panics
    /// If they are not `T`s.
    #[track_caller]
    pub fn values<T: Element>(&self) -> Option<&'a [T]> {
        let (dtype, bytes) = self.values?;
        assert!(dtype == T::DTYPE, "the values are {dtype}, not {}", T::DTYPE);
        Some(if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }

    /// Takes one of the variables to fill: zeros at first, later as the encoder last left it. It is `None` only for a
    /// floating-point variable when the session computes no numbers.
    ///
    /// # Panics
    /// If it does not hold `T`s, or was already taken.
    #[track_caller]
    pub fn output<T: Element>(&mut self, index: usize) -> Option<&'a mut [T]> {
        let dtype = self.outputs[index].0;
        assert!(dtype == T::DTYPE, "output {index} is {dtype}, not {}", T::DTYPE);
        self.output_bytes(index).map(bytemuck::cast_slice_mut)
    }

    #[track_caller]
    fn output_bytes(&mut self, index: usize) -> Option<&'a mut [u8]> {
        let (dtype, bytes) = &mut self.outputs[index];
        let bytes = bytes.take().expect("an encoder's output can be taken once");
        (self.numbers || !dtype.is_float()).then_some(bytes)
    }
}

type Body = Box<dyn Fn(&mut Encoding, &mut State) -> Result<()> + Send + Sync>;

struct Closure {
    body: Body,
    /// The type of the values, if the host has them.
    values: Option<DType>,
    outputs: Vec<DType>,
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
        let body = move |encoding: &mut Encoding, state: &mut State| {
            // Taken out meanwhile, so that no vertex ever sees what a failure left half made.
            let mut value: Box<T> = state.take().and_then(|value| value.downcast().ok()).unwrap_or_default();
            encoder(encoding, &mut value)?;
            *state = Some(value);
            Ok(())
        };
        Encoded { id: self.add_encoder(sparse, outputs, Box::new(body)), state: PhantomData }
    }

    /// The operand's values as a tensor with a row for each block. For an input of the program this is a new variable
    /// of `capacity` rows, the spare ones zero; a step's result keeps the rows that it has.
    pub fn values_of(&mut self, sparse: &Sparse, capacity: usize) -> Tensor {
        sparse.values().unwrap_or_else(|| {
            let tensor = self.variable("values", sparse.dtype(), &[capacity, self.pattern(sparse).block().pow(2)]);
            self.encode(sparse, &[tensor], move |encoding| {
                let blocks = encoding.pattern().block_count();
                ensure!(blocks <= capacity, "the pattern has {blocks} blocks, but there is room for {capacity}");
                if let (Some((_, values)), Some(bytes)) = (encoding.values, encoding.output_bytes(0)) {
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
        let values = sparse.values().is_none().then_some(sparse.dtype());
        let closure = Object::new(Closure { body, values, outputs: outputs.iter().map(Tensor::dtype).collect() });
        let variables: Vec<u32> = outputs.iter().map(|output| output.region().variable).collect();
        let encoder = Encoder { closure, new_state, encode };
        call!(self, add_encoder(&Operand::from(*sparse).to_abi(), variables.as_slice().into(), encoder))
    }
}

extern "C" fn new_state() -> Object {
    Object::new(State::None)
}

unsafe extern "C" fn encode(closure: &Object, state: &mut Object, call: &EncodeCall, error: TextSink) -> bool {
    guard(error, || {
        // SAFETY: the runtime passes back the closure of `add_encoder` and, exclusively, a state from `new_state`.
        let (closure, state) = unsafe { (&*closure.as_ptr().cast::<Closure>(), &mut *state.as_ptr().cast::<State>()) };
        if call.outputs.len() != closure.outputs.len() {
            return Err(Error::new("the runtime passed an encoder the wrong outputs"));
        }
        let outputs = closure.outputs.iter().zip(call.outputs.iter().zip(call.output_lens.iter()));
        // SAFETY: the outputs are distinct variables of these lengths, which nothing else uses while an encoder runs.
        let outputs = outputs
            .map(|(&dtype, (&bytes, &len))| (dtype, Some(unsafe { std::slice::from_raw_parts_mut(bytes, len) })));
        let mut encoding = Encoding {
            pattern: pattern_from_parts(call.pattern),
            numbers: call.numbers,
            values: closure.values.filter(|_| call.numbers).map(|dtype| (dtype, call.values.as_slice())),
            outputs: outputs.collect(),
        };
        (closure.body)(&mut encoding, state)
    })
}

/// A pattern as it crosses the ABI.
pub fn pattern_parts(pattern: PatternRef) -> PatternParts {
    let (offsets, columns) = (pattern.offsets().into(), pattern.columns().into());
    PatternParts { shape: pattern.shape(), block: pattern.block(), offsets, columns }
}

/// A pattern that has crossed the ABI.
pub fn pattern_from_parts(parts: PatternParts) -> PatternRef {
    PatternRef::from_parts(parts.shape, parts.block, parts.offsets.as_slice(), parts.columns.as_slice())
}
