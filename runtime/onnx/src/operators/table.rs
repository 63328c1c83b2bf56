//! Every operator that is supported.

use super::{
    call::Call, constants, elementwise, indexing, products, quantised, rearrange, reductions, resize, windows,
};
use crate::graph::{Binary, Combine, Graph, Op, Unary, Value};
use tilerun_model::Result;

pub struct Operator {
    pub name: &'static str,
    /// The first opset whose version of it is supported. Every later one is.
    pub since: i64,
    /// The attributes that it has in any of those versions, between spaces.
    pub attributes: &'static str,
    /// What is refused, for the docs.
    pub except: &'static str,
    pub expansion: Expansion,
}

/// How an operator becomes nodes of the op graph.
#[derive(Clone, Copy)]
pub enum Expansion {
    Unary(Unary),
    Binary(Binary),
    One(fn(&mut Graph, &Call) -> Result<Value>),
    Several(fn(&mut Graph, &Call) -> Result<Vec<Value>>),
}

impl Operator {
    const fn new(name: &'static str, since: i64, expansion: Expansion) -> Self {
        Self { name, since, attributes: "", except: "", expansion }
    }

    const fn with(self, attributes: &'static str) -> Self {
        Self { attributes, ..self }
    }

    const fn except(self, except: &'static str) -> Self {
        Self { except, ..self }
    }
}

const fn unary(name: &'static str, since: i64, function: Unary) -> Operator {
    Operator::new(name, since, Expansion::Unary(function))
}

const fn binary(name: &'static str, since: i64, function: Binary) -> Operator {
    Operator::new(name, since, Expansion::Binary(function))
}

const fn one(name: &'static str, since: i64, expand: fn(&mut Graph, &Call) -> Result<Value>) -> Operator {
    Operator::new(name, since, Expansion::One(expand))
}

const fn several(name: &'static str, since: i64, expand: fn(&mut Graph, &Call) -> Result<Vec<Value>>) -> Operator {
    Operator::new(name, since, Expansion::Several(expand))
}

const CONV: &str = "auto_pad dilations group kernel_shape pads strides";
const REDUCE: &str = "axes keepdims noop_with_empty_axes";

pub static OPERATORS: &[Operator] = &[
    unary("Abs", 6, Unary::Abs),
    binary("Add", 7, Binary::Add),
    binary("And", 7, Binary::And),
    one("ArgMax", 1, reductions::arg_max).with("axis keepdims select_last_index"),
    one("AveragePool", 7, |graph, call| windows::pool(graph, call, Combine::Mean))
        .with("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    one("BatchNormalization", 9, reductions::batch_normalization)
        .with("epsilon momentum training_mode")
        .except("training mode"),
    one("Cast", 6, elementwise::cast).with("round_mode saturate to"),
    unary("Ceil", 6, Unary::Ceil),
    one("Clip", 11, elementwise::clip),
    one("Concat", 4, rearrange::concat).with("axis"),
    one("Constant", 1, constants::constant).with("sparse_value value value_float value_floats value_int value_ints"),
    one("ConstantOfShape", 9, constants::constant_of_shape).with("value"),
    one("Conv", 1, windows::conv).with(CONV).except("3-D kernels"),
    one("ConvInteger", 10, quantised::conv_integer).with(CONV).except("3-D kernels"),
    unary("Cos", 7, Unary::Cos),
    one("CumSum", 11, reductions::cum_sum).with("exclusive reverse"),
    one("DequantizeLinear", 10, quantised::dequantize_linear).with("axis block_size output_dtype").except("blocks"),
    binary("Div", 7, Binary::Div),
    several("DynamicQuantizeLinear", 11, quantised::dynamic_quantize_linear),
    binary("Equal", 7, Binary::Equal),
    unary("Erf", 9, Unary::Erf),
    unary("Exp", 6, Unary::Exp),
    one("Expand", 8, rearrange::expand),
    one("Flatten", 1, rearrange::flatten).with("axis"),
    unary("Floor", 6, Unary::Floor),
    one("Gather", 1, indexing::gather).with("axis"),
    one("GatherElements", 11, indexing::gather_elements).with("axis"),
    one("GatherND", 11, indexing::gather_nd).with("batch_dims"),
    one("Gelu", 20, elementwise::gelu).with("approximate"),
    one("Gemm", 7, products::gemm).with("alpha beta transA transB").except("integers"),
    one("GlobalAveragePool", 1, reductions::global_average_pool),
    binary("Greater", 7, Binary::Greater),
    binary("GreaterOrEqual", 12, Binary::GreaterEqual),
    one("HardSigmoid", 6, elementwise::hard_sigmoid).with("alpha beta"),
    unary("HardSwish", 14, Unary::HardSwish),
    one("Identity", 1, |_, call| call.input(0)),
    unary("IsNaN", 9, Unary::IsNan),
    several("LayerNormalization", 17, reductions::layer_normalization).with("axis epsilon stash_type"),
    one("LeakyRelu", 6, elementwise::leaky_relu).with("alpha"),
    binary("Less", 7, Binary::Less),
    binary("LessOrEqual", 12, Binary::LessEqual),
    unary("Log", 6, Unary::Log),
    one("LogSoftmax", 1, |graph, call| reductions::softmax(graph, call, true)).with("axis"),
    one("MatMul", 1, products::mat_mul).except("integers"),
    one("MatMulInteger", 10, quantised::mat_mul_integer),
    one("Max", 8, |graph, call| elementwise::of_all(graph, call, Binary::Max)),
    one("MaxPool", 1, |graph, call| windows::pool(graph, call, Combine::Max))
        .with("auto_pad ceil_mode dilations kernel_shape pads storage_order strides")
        .except("the output of indices"),
    one("Min", 8, |graph, call| elementwise::of_all(graph, call, Binary::Min)),
    one("Mod", 10, elementwise::modulo).with("fmod"),
    binary("Mul", 7, Binary::Mul),
    unary("Neg", 6, Unary::Neg),
    unary("Not", 1, Unary::Not),
    binary("Or", 7, Binary::Or),
    one("Pad", 11, rearrange::pad).with("mode"),
    one("Pow", 7, elementwise::pow),
    one("QLinearConv", 10, quantised::q_linear_conv).with(CONV).except("3-D kernels"),
    one("QLinearMatMul", 10, quantised::q_linear_mat_mul),
    one("QuantizeLinear", 10, quantised::quantize_linear)
        .with("axis block_size output_dtype precision saturate")
        .except("blocks"),
    one("RMSNormalization", 23, |graph, call| reductions::norm(graph, call, false)).with("axis epsilon stash_type"),
    one("Range", 11, constants::range).with("stash_type"),
    unary("Reciprocal", 6, Unary::Reciprocal),
    one("ReduceL2", 1, reductions::reduce_l2).with(REDUCE),
    one("ReduceMax", 1, |graph, call| reductions::reduce(graph, call, Combine::Max)).with(REDUCE),
    one("ReduceMean", 1, |graph, call| reductions::reduce(graph, call, Combine::Mean)).with(REDUCE),
    one("ReduceMin", 1, |graph, call| reductions::reduce(graph, call, Combine::Min)).with(REDUCE),
    one("ReduceSum", 1, |graph, call| reductions::reduce(graph, call, Combine::Sum)).with(REDUCE),
    one("Relu", 6, elementwise::relu),
    one("Reshape", 5, rearrange::reshape).with("allowzero"),
    one("Resize", 11, resize::resize)
        .with(
            "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
            keep_aspect_ratio_policy mode nearest_mode",
        )
        .except("interpolating integers"),
    one("ScatterElements", 11, indexing::scatter_elements).with("axis reduction"),
    one("Shape", 1, constants::shape).with("end start"),
    unary("Sigmoid", 6, Unary::Sigmoid),
    unary("Sin", 7, Unary::Sin),
    one("Slice", 10, rearrange::slice),
    one("Softmax", 1, |graph, call| reductions::softmax(graph, call, false)).with("axis"),
    several("Split", 2, rearrange::split).with("axis num_outputs split"),
    unary("Sqrt", 6, Unary::Sqrt),
    one("Squeeze", 1, rearrange::squeeze).with("axes"),
    binary("Sub", 7, Binary::Sub),
    unary("Tanh", 6, Unary::Tanh),
    one("Tile", 6, rearrange::tile),
    one("Transpose", 1, rearrange::transpose).with("perm"),
    one("Trilu", 14, constants::trilu).with("upper"),
    one("Unsqueeze", 1, rearrange::unsqueeze).with("axes"),
    one("Where", 9, |graph, call| graph.add(Op::Select, call.first::<3>()?)),
];
