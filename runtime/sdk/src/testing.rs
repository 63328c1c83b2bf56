//! Runs one vertex on plain slices, with no runtime.

use crate::{
    Context, DType, Element, Result, Scalar, Target, Tensor, Vertex, VertexKind, Worker, bail, ensure,
    register::VertexFunctions, shim::catch_panic, vertex::Frame,
};
use std::collections::HashMap;
use tilerun_abi::{Argument, Data, Object, Region, Scratch, VertexCall};
use tilerun_model::{FieldInfo, FieldType, TensorType, unknown_name};

/// Stores are atomic in words of this many bytes, so two workers must not write to one.
const WORD: usize = 4;

/// One vertex with its fields set by hand.
///
/// ```
/// # use tilerun_sdk::{testing::Harness, *};
/// # #[derive(Fields)]
/// # struct Scale { x: Input<f32>, y: Output<f32>, factor: f32 }
/// # impl Vertex for Scale {
/// #     fn name() -> String { "demo::Scale".into() }
/// #     fn compute(&mut self, _: &mut Worker) -> Result<()> {
/// #         Ok(self.y.iter_mut().zip(self.x.iter()).for_each(|(y, x)| *y = self.factor * x))
/// #     }
/// #     fn cycles(&self, target: &Target) -> Cycles { Cycles::instructions(target, self.x.len() as u64) }
/// # }
/// let mut scale = Harness::new::<Scale>().tensor("x", &[1f32, 2.0]).tensor("y", &[0f32; 2]).scalar("factor", 3);
/// scale.run()?;
/// assert_eq!(scale.read::<f32>("y"), [3.0, 6.0]);
/// assert_eq!(scale.cycles()?, 12);
/// # Ok::<(), Error>(())
/// ```
pub struct Harness {
    kind: VertexKind,
    fields: Vec<FieldInfo>,
    functions: VertexFunctions,
    target: Target,
    scalars: HashMap<String, Scalar>,
    tensors: Vec<Buffer>,
}

#[derive(Clone)]
struct Buffer {
    field: String,
    dtype: DType,
    shape: Vec<usize>,
    /// The elements' bytes, in units that are aligned for any type.
    storage: Vec<u64>,
}

impl Buffer {
    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.storage)[..self.shape.iter().product::<usize>() * self.dtype.size()]
    }

    fn words(&self) -> std::slice::Chunks<'_, u8> {
        self.bytes().chunks(WORD)
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

impl Harness {
    /// A vertex of type `V` on a tile of an `mk2`, with no field set.
    pub fn new<V: Vertex>() -> Self {
        let target = Target::preset("mk2").expect("the presets are built in");
        let kind = V::KIND;
        let fields = V::fields();
        let functions = VertexFunctions::of::<V>();
        Self { kind, fields, functions, target, scalars: HashMap::new(), tensors: Vec::new() }
    }

    /// Uses another target, or with it another instruction set.
    #[must_use]
    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// Sets a tensor field to a vector. For a [`List`](crate::List), each call adds one.
    #[must_use]
    pub fn tensor<T: Element>(self, field: &str, elements: &[T]) -> Self {
        self.shaped(field, &[elements.len()], elements)
    }

    /// Like [`tensor`](Self::tensor), for row-major elements of any shape.
    ///
    /// # Panics
    /// If the shape does not have that many elements.
    #[must_use]
    #[track_caller]
    pub fn shaped<T: Element>(mut self, field: &str, shape: &[usize], elements: &[T]) -> Self {
        assert_eq!(tilerun_model::limits::element_count(shape), Ok(elements.len()), "the shape of `{field}`");
        let bytes: &[u8] = bytemuck::cast_slice(elements);
        let mut storage = vec![0; bytes.len().div_ceil(size_of::<u64>())];
        bytemuck::cast_slice_mut(&mut storage)[..bytes.len()].copy_from_slice(bytes);
        self.tensors.push(Buffer { field: field.into(), dtype: T::DTYPE, shape: shape.to_vec(), storage });
        self
    }

    /// Sets a scalar field.
    #[must_use]
    pub fn scalar(mut self, field: &str, value: impl Into<Scalar>) -> Self {
        self.scalars.insert(field.into(), value.into());
        self
    }

    /// The elements that a tensor field holds now; for a list, those of one tensor after another.
    ///
    /// # Panics
    /// If the field was not given `T`s.
    #[track_caller]
    pub fn read<T: Element>(&self, field: &str) -> Vec<T> {
        let buffers: Vec<_> =
            self.tensors.iter().filter(|buffer| buffer.field == field && buffer.dtype == T::DTYPE).collect();
        assert!(!buffers.is_empty(), "no field `{field}` was given {} elements", T::DTYPE);
        buffers.iter().flat_map(|buffer| bytemuck::cast_slice(buffer.bytes())).copied().collect()
    }

    /// What the estimator says, in tile cycles.
    pub fn cycles(&self) -> Result<u64> {
        self.call(&mut self.tensors.clone(), Data::INTEGERS, |call| {
            // SAFETY: `call` built a frame that fits the fields.
            Ok(unsafe { (self.functions.cycles)(&mut Frame::new(call), &self.target) }?.total())
        })
    }

    /// Computes the vertex. It is an error if two workers of a multi-vertex write to one 4-byte word.
    pub fn run(&mut self) -> Result<()> {
        let mut tensors = self.tensors.clone();
        let mut writers = HashMap::new();
        for worker in 0..self.workers() {
            if self.workers() > 1 {
                for place @ (tensor, word) in self.words_written(&tensors, worker)? {
                    if let Some(other) = writers.insert(place, worker).filter(|&other| other != worker) {
                        bail!("workers {other} and {worker} both write word {word} of `{}`", tensors[tensor].field);
                    }
                }
            }
            self.compute(&mut tensors, worker)?;
        }
        self.tensors = tensors;
        Ok(())
    }

    fn workers(&self) -> usize {
        if self.kind == VertexKind::Multi { self.target.workers } else { 1 }
    }

    /// Finds what one worker writes by running it on two fillings of the outputs, which no value can both equal.
    fn words_written(&self, tensors: &[Buffer], worker: usize) -> Result<Vec<(usize, usize)>> {
        let mut written = Vec::new();
        for filling in [0x11, 0x22] {
            let mut before = tensors.to_vec();
            for buffer in &mut before {
                if matches!(self.field(&buffer.field)?.ty, FieldType::Tensor(TensorType { reads: false, .. })) {
                    bytemuck::cast_slice_mut::<_, u8>(&mut buffer.storage).fill(filling);
                }
            }
            let mut after = before.clone();
            self.compute(&mut after, worker)?;
            for (tensor, (before, after)) in before.iter().zip(&after).enumerate() {
                let changed = before.words().zip(after.words()).enumerate().filter(|(_, (old, new))| old != new);
                written.extend(changed.map(|(word, _)| (tensor, word)));
            }
        }
        Ok(written)
    }

    fn compute(&self, tensors: &mut [Buffer], worker: usize) -> Result<()> {
        let len = self.call(tensors, Data::NOTHING, |call| {
            // SAFETY: `call` built a frame that fits the fields.
            unsafe { (self.functions.scratch_bytes)(&mut Frame::new(call), &self.target) }
        })?;
        // Not zeros, so that a vertex that counts on them fails here.
        let mut memory = vec![CacheLine([0xff; 64]); len.div_ceil(64)];
        let mut scratch = Scratch { bytes: memory.as_mut_ptr().cast(), len: 64 * memory.len(), tag: 0 };
        self.call(tensors, Data::ALL, |call| {
            call.scratch = &raw mut scratch;
            call.worker = worker as u32;
            // SAFETY: `call` built a frame that fits the fields, and the scratch memory outlives it.
            unsafe { (self.functions.compute)(&mut Frame::new(call), &mut Worker::new(call, &self.target)) }
        })
    }

    fn field(&self, name: &str) -> Result<&FieldInfo> {
        let found = self.fields.iter().find(|field| field.name == name);
        found.ok_or_else(|| unknown_name("field", name, self.fields.iter().map(|field| &field.name)))
    }

    fn argument(&self, field: &FieldInfo, tensors: &[Buffer], regions: &mut Vec<Region>) -> Result<Argument> {
        let FieldType::Tensor(ty) = field.ty else {
            let Some(scalar) = self.scalars.get(&field.name) else { bail!("it needs {}", field.ty) };
            return Ok(Argument { value: scalar.to_bits(field.ty)?, count: 0 });
        };
        let first = regions.len();
        for (variable, buffer) in tensors.iter().enumerate().filter(|(_, buffer)| buffer.field == field.name) {
            ensure!(buffer.dtype == ty.dtype, "it takes {}, not {}", ty.dtype, buffer.dtype);
            regions.push(*Tensor::whole(variable as u32, ty.dtype, &buffer.shape).region());
        }
        let count = regions.len() - first;
        ensure!(ty.list || count == 1, "it takes one tensor, not {count}");
        Ok(Argument { value: first as u64, count: count as u64 })
    }

    /// Builds a call that keeps the guarantees of [`VertexCall`], and turns a panic in `body` into an error.
    fn call<T>(
        &self,
        tensors: &mut [Buffer],
        data: Data,
        body: impl FnOnce(&mut VertexCall) -> Result<T>,
    ) -> Result<T> {
        self.target.check()?;
        for name in self.scalars.keys().chain(tensors.iter().map(|buffer| &buffer.field)) {
            self.field(name)?;
        }
        let mut regions = Vec::new();
        let arguments = (self.fields.iter())
            .map(|field| self.argument(field, tensors, &mut regions).context(|| format!("field `{}`", field.name)))
            .collect::<Result<Vec<_>>>()?;
        let variables: Vec<*mut u8> = tensors.iter_mut().map(|buffer| buffer.storage.as_mut_ptr().cast()).collect();
        let context = Object::default();
        let mut call = VertexCall {
            context: &context,
            arguments: arguments.as_slice().into(),
            regions: regions.as_slice().into(),
            variables: variables.as_slice().into(),
            selections: Default::default(),
            states: Default::default(),
            staging: std::ptr::null_mut(),
            scratch: std::ptr::null_mut(),
            data,
            worker: 0,
            workers: self.workers() as u32,
        };
        catch_panic(|| body(&mut call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cycles, Fields, Input, Output, divide_work, f16};

    #[derive(Fields)]
    struct Fill {
        unused: Input<f32>,
        out: Output<f16>,
        grain: usize,
    }

    impl Vertex for Fill {
        const KIND: VertexKind = VertexKind::Multi;

        fn name() -> String {
            "test::Fill".into()
        }

        fn compute(&mut self, worker: &mut Worker) -> Result<()> {
            let share = divide_work(self.out.len(), self.grain, worker.id(), worker.count());
            self.out[share].fill(f16::ZERO);
            Ok(())
        }

        fn cycles(&self, _: &Target) -> Cycles {
            Cycles::new(self.unused[0] as u64)
        }
    }

    fn fill(grain: i32) -> Harness {
        Harness::new::<Fill>().tensor("unused", &[1f32]).tensor("out", &[f16::ZERO; 18]).scalar("grain", grain)
    }

    #[test]
    fn two_workers_in_one_word_are_caught_even_if_they_change_nothing() {
        fill(2).run().unwrap();
        assert_eq!(fill(1).run().unwrap_err().to_string(), "workers 0 and 1 both write word 1 of `out`");
    }

    #[test]
    fn mistakes_are_errors() {
        assert!(fill(2).cycles().unwrap_err().to_string().contains("an estimator cannot read float data"));
        assert_eq!(fill(-2).run().unwrap_err().to_string(), "field `grain`: -2 does not fit u64");
        assert!(fill(2).scalar("grian", 1).run().unwrap_err().to_string().contains("did you mean `grain`"));
        assert!(fill(0).run().unwrap_err().to_string().contains("divide by zero"));
    }
}
