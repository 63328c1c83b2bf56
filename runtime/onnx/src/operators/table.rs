//! The operators that are supported with the stock plugins. A plugin that serves one comes before its entry here.

use super::{
    call::Call, constants, control, elementwise, indexing, padding, products, quantised, rearrange, reductions, resize,
    windows,
};
use crate::shorthand::{Combine, MAX, MIN};
use tilerun_graph::{Graph, Value};
use tilerun_model::Result;

pub struct Operator {
    pub name: &'static str,
    /// The first opset whose version of it is supported. Every later one is.
    pub since: i64,
    /// The attributes that it has in any of those versions, between spaces.
    pub attributes: &'static str,
    /// What is refused, for the docs.
    pub except: &'static str,
    pub means: Means,
}

/// How an operator becomes nodes of the op graph.
#[derive(Clone, Copy)]
pub enum Means {
    /// A stock op serves it. Its result has the type of its inputs, or holds truth values or indices.
    Served,
    One(fn(&mut Graph, &Call) -> Result<Value>),
    Several(fn(&mut Graph, &Call) -> Result<Vec<Value>>),
}

impl Operator {
    const fn new(name: &'static str, since: i64, means: Means) -> Self {
        Self { name, since, attributes: "", except: "", means }
    }

    const fn with(self, attributes: &'static str) -> Self {
        Self { attributes, ..self }
    }

    const fn except(self, except: &'static str) -> Self {
        Self { except, ..self }
    }
}

const fn served(name: &'static str, since: i64) -> Operator {
    Operator::new(name, since, Means::Served)
}

const fn one(name: &'static str, since: i64, expand: fn(&mut Graph, &Call) -> Result<Value>) -> Operator {
    Operator::new(name, since, Means::One(expand))
}

const fn several(name: &'static str, since: i64, expand: fn(&mut Graph, &Call) -> Result<Vec<Value>>) -> Operator {
    Operator::new(name, since, Means::Several(expand))
}

const CONV: &str = "auto_pad dilations group kernel_shape pads strides";
const REDUCE: &str = "axes keepdims noop_with_empty_axes";

pub static OPERATORS: &[Operator] = &[
    served("Abs", 6),
    served("Acos", 7),
    served("Acosh", 9),
    served("Add", 7),
    served("And", 7),
    one("ArgMax", 1, reductions::arg_max).with("axis keepdims select_last_index"),
    served("Asin", 7),
    served("Asinh", 9),
    served("Atan", 7),
    served("Atanh", 9),
    one("AveragePool", 7, |graph, call| windows::pool(graph, call, Combine::Mean))
        .with("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    one("BatchNormalization", 9, reductions::batch_normalization)
        .with("epsilon momentum training_mode")
        .except("training mode"),
    one("Cast", 6, elementwise::cast).with("round_mode saturate to"),
    served("Ceil", 6),
    one("Clip", 11, elementwise::clip),
    served("Concat", 4).with("axis"),
    one("Constant", 1, constants::constant).with("sparse_value value value_float value_floats value_int value_ints"),
    one("ConstantOfShape", 9, constants::constant_of_shape).with("value"),
    one("Conv", 1, windows::conv).with(CONV).except("3-D kernels"),
    one("ConvInteger", 10, quantised::conv_integer).with(CONV).except("3-D kernels"),
    served("Cos", 7),
    served("Cosh", 9),
    served("CumSum", 11).with("exclusive reverse"),
    one("DequantizeLinear", 10, quantised::dequantize_linear).with("axis block_size output_dtype").except("blocks"),
    served("Div", 7),
    several("DynamicQuantizeLinear", 11, quantised::dynamic_quantize_linear),
    served("Equal", 7),
    served("Erf", 9),
    served("Exp", 6),
    one("Expand", 8, rearrange::expand),
    one("Flatten", 1, rearrange::flatten).with("axis"),
    served("Floor", 6),
    one("Gather", 1, indexing::gather).with("axis"),
    one("GatherElements", 11, indexing::gather_elements).with("axis"),
    one("GatherND", 11, indexing::gather_nd).with("batch_dims"),
    one("Gelu", 20, elementwise::gelu).with("approximate"),
    one("Gemm", 7, products::gemm).with("alpha beta transA transB").except("integers"),
    one("GlobalAveragePool", 1, reductions::global_average_pool),
    served("Greater", 7),
    served("GreaterOrEqual", 12),
    served("HardSigmoid", 6).with("alpha beta"),
    served("HardSwish", 14),
    one("Identity", 1, |_, call| call.input(0)),
    several("If", 1, control::branch).with("else_branch then_branch").except("results of different ranks"),
    served("IsNaN", 9),
    several("LayerNormalization", 17, reductions::layer_normalization).with("axis epsilon stash_type"),
    served("LeakyRelu", 6).with("alpha"),
    served("Less", 7),
    served("LessOrEqual", 12),
    served("Log", 6),
    one("LogSoftmax", 1, |graph, call| reductions::softmax(graph, call, true)).with("axis"),
    several("Loop", 1, control::repeat).with("body").except("a carried tensor that changes its rank"),
    one("MatMul", 1, products::mat_mul).except("integers"),
    one("MatMulInteger", 10, quantised::mat_mul_integer),
    one("Max", 8, |graph, call| elementwise::of_all(graph, call, MAX)),
    one("MaxPool", 1, |graph, call| windows::pool(graph, call, Combine::Max))
        .with("auto_pad ceil_mode dilations kernel_shape pads storage_order strides")
        .except("the output of indices"),
    one("Min", 8, |graph, call| elementwise::of_all(graph, call, MIN)),
    served("Mod", 10).with("fmod"),
    served("Mul", 7),
    served("Neg", 6),
    served("NonZero", 9),
    served("Not", 1),
    served("Or", 7),
    one("Pad", 11, padding::pad).with("mode"),
    one("Pow", 7, elementwise::pow),
    one("QLinearConv", 10, quantised::q_linear_conv).with(CONV).except("3-D kernels"),
    one("QLinearMatMul", 10, quantised::q_linear_mat_mul),
    one("QuantizeLinear", 10, quantised::quantize_linear)
        .with("axis block_size output_dtype precision saturate")
        .except("blocks"),
    one("RMSNormalization", 23, |graph, call| reductions::norm(graph, call, false)).with("axis epsilon stash_type"),
    one("Range", 11, constants::range).with("stash_type"),
    served("Reciprocal", 6),
    one("ReduceL2", 1, reductions::reduce_l2).with(REDUCE),
    one("ReduceMax", 1, |graph, call| reductions::reduce(graph, call, Combine::Max)).with(REDUCE),
    one("ReduceMean", 1, |graph, call| reductions::reduce(graph, call, Combine::Mean)).with(REDUCE),
    one("ReduceMin", 1, |graph, call| reductions::reduce(graph, call, Combine::Min)).with(REDUCE),
    one("ReduceSum", 1, |graph, call| reductions::reduce(graph, call, Combine::Sum)).with(REDUCE),
    served("Relu", 6),
    one("Reshape", 5, rearrange::reshape).with("allowzero"),
    one("Resize", 11, resize::resize)
        .with(
            "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
            keep_aspect_ratio_policy mode nearest_mode",
        )
        .except("interpolating integers"),
    served("Round", 11),
    one("ScatterElements", 11, indexing::scatter_elements).with("axis reduction"),
    one("Shape", 1, constants::shape).with("end start"),
    served("Sigmoid", 6),
    served("Sign", 9),
    served("Sin", 7),
    served("Sinh", 9),
    one("Slice", 10, rearrange::slice),
    one("Softmax", 1, |graph, call| reductions::softmax(graph, call, false)).with("axis"),
    served("Softplus", 1),
    several("Split", 2, rearrange::split).with("axis num_outputs split"),
    served("Sqrt", 6),
    one("Squeeze", 1, rearrange::squeeze).with("axes"),
    served("Sub", 7),
    served("Tan", 7),
    served("Tanh", 6),
    one("Tile", 6, rearrange::tile),
    one("Transpose", 1, rearrange::transpose).with("perm"),
    one("Trilu", 14, constants::trilu).with("upper"),
    one("Unsqueeze", 1, rearrange::unsqueeze).with("axes"),
    served("Where", 9),
];
