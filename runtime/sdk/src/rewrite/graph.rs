//! A model's op graph, as a rule reads it and adds to it.

use super::{Formula, Found};
use crate::{DType, Fact, Result, Size, Spread};
use serde_json::{Value as Json, json};

/// A node of an [`OpGraph`], which stands for its result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Value(#[doc(hidden)] pub usize);

/// A model as ops applied to tensors, whose sizes may be open. Nodes never change, and are only added.
///
/// The methods that add views and casts use popops' ops.
pub trait OpGraph {
    /// The op that a node applies. It is empty for an input or a constant.
    fn op(&self, value: Value) -> &str;

    /// What a node reads.
    fn inputs(&self, value: Value) -> Vec<Value>;

    /// The options of a node that are not at their defaults, as a JSON object.
    fn options(&self, value: Value) -> Json;

    /// One option of a node, or its default. It is null if there is neither.
    fn option(&self, value: Value, name: &str) -> Json;

    /// A node's type and shape.
    fn fact(&self, value: Value) -> Fact;

    /// How many times other nodes and the model's outputs read it.
    fn reads(&self, value: Value) -> usize;

    /// Whether it depends on nothing but the model's weights.
    fn is_constant(&self, value: Value) -> bool;

    /// How large and how small the elements of a constant are, if it has any.
    fn spread(&self, value: Value) -> Option<Spread>;

    /// Whether two sizes are known to be equal, by algebra or because the model needs them to be.
    fn is_same_size(&self, a: &Size, b: &Size) -> bool;

    /// Applies an op. `options` is a JSON object, in which null stands for the default.
    fn add(&mut self, op: &str, inputs: &[Value], options: Json) -> Result<Value>;

    /// A constant that holds the nearest element to `number` in every place.
    fn filled(&mut self, dtype: DType, shape: &[usize], number: f64) -> Result<Value>;

    /// Gives the nodes that are added next the name that `value` has in reports. Otherwise they get that of the node
    /// which the rule was tried on.
    fn name_after(&mut self, value: Value);

    /// During [`Pass::Sparsity`](crate::Pass::Sparsity): a pruned weight as a sparse matrix, whose rows are the weight's
    /// first dimension.
    fn sparse(&mut self, weight: Value) -> Option<Value>;

    /// A node's elements' type.
    fn dtype(&self, value: Value) -> DType {
        self.fact(value).dtype
    }

    /// A node's dimensions.
    fn shape(&self, value: Value) -> Vec<Size> {
        self.fact(value).shape
    }

    /// How many dimensions a node has.
    fn rank(&self, value: Value) -> usize {
        self.fact(value).rank()
    }

    /// Whether two shapes are known to be equal.
    fn is_same_shape(&self, a: &[Size], b: &[Size]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.is_same_size(a, b))
    }

    /// The number, if `value` is a constant of one element, and an `f64` holds that exactly.
    fn number(&self, value: Value) -> Option<f64> {
        let fact = self.is_constant(value).then(|| self.fact(value)).filter(|fact| fact.elements() == 1)?;
        let is_exact = |number: &f64| fact.dtype.is_real() || number.abs() < 2f64.powi(f64::MANTISSA_DIGITS as i32);
        Some(self.spread(value)?.min).filter(is_exact)
    }

    /// `value`, if it is read just once, so that a rule may do away with it.
    fn read_once(&self, value: Value) -> Option<Value> {
        (self.reads(value) == 1).then_some(value)
    }

    /// The first input of `value`, if that applies `op`.
    fn argument(&self, op: &str, value: Value) -> Option<Value> {
        (self.op(value) == op).then(|| self.inputs(value)[0])
    }

    /// Whether `vector` broadcasts to `x` with one entry for each of `axis`, and the same along all other axes.
    fn lies_along(&self, vector: Value, x: Value, axis: usize) -> bool {
        let own = self.fact(vector);
        let whole = self.shape(x);
        let entries = (axis + own.rank()).checked_sub(whole.len()).map_or(1.into(), |place| own.shape[place].clone());
        own.rank() <= whole.len() && own.elements() == entries && self.is_same_size(&entries, &whole[axis])
    }

    /// The same op as `value` applies, with other inputs and with some of its options changed.
    fn add_like(&mut self, value: Value, inputs: &[Value], changes: Json) -> Result<Value> {
        let mut options = self.options(value);
        for (name, changed) in changes.as_object().into_iter().flatten() {
            options[name] = changed.clone();
        }
        let op = self.op(value).to_owned();
        self.add(&op, inputs, options)
    }

    /// Applies an op with its default options.
    fn apply(&mut self, op: &str, inputs: &[Value]) -> Result<Value> {
        self.add(op, inputs, json!({}))
    }

    /// A constant of no dimensions, with the type of `like`.
    fn scalar(&mut self, like: Value, number: f64) -> Result<Value> {
        self.filled(self.dtype(like), &[], number)
    }

    /// `x` in another type.
    fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype {
            return Ok(x);
        }
        let overflow = (dtype == DType::Half).then_some("infinity");
        self.add("popops.cast", &[x], json!({ "dtype": dtype, "overflow": overflow }))
    }

    /// `x` in another shape.
    fn reshape(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        self.add("popops.reshape", &[x], json!({ "shape": shape }))
    }

    /// `x` as a vector.
    fn flatten(&mut self, x: Value) -> Result<Value> {
        self.along(x, 0, 1)
    }

    /// A vector, shaped to broadcast along `axis` of a tensor of `rank`.
    fn along(&mut self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        let mut shape = vec![Size::from(1); rank - axis];
        shape[0] = self.fact(vector).elements();
        self.reshape(vector, &shape)
    }

    /// `x` repeated to fill a shape.
    fn broadcast(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        self.add("popops.broadcast", &[x], json!({ "shape": shape }))
    }

    /// What `value` broadcasts, or else `value` itself.
    fn without_broadcast(&self, value: Value) -> Value {
        self.argument("popops.broadcast", value).unwrap_or(value)
    }

    /// `x` with its axes in another order.
    fn permute(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.add("popops.permute", &[x], json!({ "axes": axes }))
    }

    /// `x` with two of its axes exchanged.
    fn swap_axes(&mut self, x: Value, a: usize, b: usize) -> Result<Value> {
        let mut axes: Vec<_> = (0..self.rank(x)).collect();
        axes.swap(a, b);
        self.permute(x, &axes)
    }

    /// `x` with its last two axes exchanged.
    fn transpose(&mut self, x: Value) -> Result<Value> {
        let rank = self.rank(x);
        self.swap_axes(x, rank - 2, rank - 1)
    }

    /// Applies a 2-D convolution, whose first two inputs are the images and the weights. If those are signals, N×C×L,
    /// they become images of one row, and `options` has the window as `poplin.conv1d` does.
    fn convolve_as_images(&mut self, op: &str, inputs: &[Value], mut options: Json) -> Result<Value> {
        if self.rank(inputs[0]) != 3 {
            return self.add(op, inputs, options);
        }
        for (name, value) in options.as_object_mut().into_iter().flatten() {
            match name.as_str() {
                "kernel" | "stride" | "dilation" => *value = json!([1, value]),
                "padding" => *value = json!([0, value[0], 0, value[1]]),
                _ => {}
            }
        }
        let mut inputs = inputs.to_vec();
        for factor in &mut inputs[..2] {
            let mut shape = self.shape(*factor);
            // Sparse weights are a matrix, whatever the window.
            if shape.len() == 3 {
                shape.insert(2, 1.into());
                *factor = self.reshape(*factor, &shape)?;
            }
        }
        let images = self.add(op, &inputs, options)?;
        let mut shape = self.shape(images);
        shape.remove(2);
        self.reshape(images, &shape)
    }

    /// The matrix that `value` transposes, or else `value` itself; and whether it was transposed.
    fn without_transpose(&self, value: Value) -> (Value, bool) {
        let matrix = self.argument("popops.permute", value).filter(|_| self.option(value, "axes") == json!([1, 0]));
        (matrix.unwrap_or(value), matrix.is_some())
    }
}

impl dyn OpGraph + '_ {
    /// What the names in a formula stand for, if `value` is computed by it and nothing else reads its intermediate
    /// results.
    ///
    /// A formula has `+`, `-`, `*`, `/`, brackets, numbers, names for tensors, and calls of ops such as `tanh(x)` or
    /// `popnn.softmax(x, axis = 1)`. An op without a plugin's name is popops', and an option that is left out must be
    /// at its default. `$name` stands for any constant number, or any value of an option. Terms may come in either
    /// order, and products may be grouped in any way. A number that the type cannot hold matches its nearest few.
    ///
    /// # Panics
    /// If the text is no formula.
    pub fn find(&self, formula: &str, value: Value) -> Option<Found> {
        let parsed = Formula::parse(formula).unwrap_or_else(|mistake| panic!("formula `{formula}`: {mistake}"));
        parsed.find(self, value)
    }

    /// Tries `matcher` on the two inputs of `value` in both orders, if that applies `op`.
    pub fn either<T>(&self, op: &str, value: Value, matcher: impl Fn(Value, Value) -> Option<T>) -> Option<T> {
        let [a, b] = (self.op(value) == op).then(|| self.inputs(value))?.try_into().ok()?;
        matcher(a, b).or_else(|| matcher(b, a))
    }
}
