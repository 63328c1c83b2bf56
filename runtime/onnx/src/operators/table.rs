//! The operators that are supported with the stock plugins. A plugin that serves one comes before its entry here.

use super::{
    activations, attention, blocks,
    call::Call,
    constants, control, convolutions, detection, einsum, elementwise, fourier, indexing, norms, padding, products,
    q_linear, quantised, random, rearrange,
    recurrent::{self, Layer, recur},
    reductions::{self, Terms},
    resize, windows,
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
    /// Those of them that must be 0.
    pub off: &'static str,
    /// The places and names of the inputs that must be left out.
    pub without: &'static [(usize, &'static str)],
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
        Self { name, since, attributes: "", off: "", without: &[], except: "", means }
    }

    const fn with(self, attributes: &'static str) -> Self {
        Self { attributes, ..self }
    }

    const fn off(self, off: &'static str) -> Self {
        Self { off, ..self }
    }

    const fn without(self, without: &'static [(usize, &'static str)]) -> Self {
        Self { without, ..self }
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
    one("ArgMax", 1, |graph, call| reductions::arg_extreme(graph, call, false)).with("axis keepdims select_last_index"),
    one("ArgMin", 1, |graph, call| reductions::arg_extreme(graph, call, true)).with("axis keepdims select_last_index"),
    served("Asin", 7),
    served("Asinh", 9),
    served("Atan", 7),
    served("Atanh", 9),
    several("Attention", 23, attention::standard::attention).with(
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale \
            softcap softmax_precision",
    ),
    one("AveragePool", 7, |graph, call| windows::pool(graph, call, Combine::Mean))
        .with("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    one("BatchNormalization", 7, norms::batch_normalization)
        .with("epsilon momentum spatial training_mode")
        .off("training_mode")
        .except("training mode"),
    one("Bernoulli", 15, random::bernoulli).with("dtype seed"),
    one("Cast", 6, elementwise::cast).with("round_mode saturate to"),
    one("CastLike", 15, elementwise::cast_like).with("round_mode saturate"),
    served("Ceil", 6),
    one("Celu", 12, activations::celu).with("alpha"),
    one("Clip", 6, elementwise::clip).with("max min"),
    one("Compress", 9, indexing::compress).with("axis"),
    served("Concat", 4).with("axis"),
    one("Constant", 1, constants::constant).with("sparse_value value value_float value_floats value_int value_ints"),
    one("ConstantOfShape", 9, constants::constant_of_shape).with("value"),
    one("Conv", 1, convolutions::conv).with(CONV),
    one("ConvInteger", 10, quantised::conv_integer).with(CONV).except("3-D kernels"),
    one("ConvTranspose", 1, convolutions::conv_transpose)
        .with("auto_pad dilations group kernel_shape output_padding output_shape pads strides"),
    served("Cos", 7),
    served("Cosh", 9),
    served("CumSum", 11).with("exclusive reverse"),
    one("DFT", 17, fourier::dft).with("axis inverse onesided"),
    one("DepthToSpace", 1, rearrange::depth_to_space).with("blocksize mode"),
    one("DequantizeLinear", 10, quantised::dequantize_linear).with("axis block_size output_dtype"),
    served("Div", 7),
    several("Dropout", 7, elementwise::dropout).with("ratio seed").except("training mode"),
    several("DynamicQuantizeLinear", 11, quantised::dynamic_quantize_linear),
    one("Einsum", 12, einsum::einsum).with("equation"),
    one("Elu", 6, activations::elu).with("alpha"),
    served("Equal", 7),
    served("Erf", 9),
    served("Exp", 6),
    one("Expand", 8, rearrange::expand),
    one("Flatten", 1, rearrange::flatten).with("axis"),
    served("Floor", 6),
    several("GRU", 7, |graph, call| recur(graph, call, Layer::Gru))
        .with("activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset"),
    one("Gather", 1, indexing::gather).with("axis"),
    one("GatherElements", 11, indexing::gather_elements).with("axis"),
    one("GatherND", 11, indexing::gather_nd).with("batch_dims"),
    one("Gelu", 20, elementwise::gelu).with("approximate"),
    one("Gemm", 7, products::gemm).with("alpha beta transA transB"),
    one("GlobalAveragePool", 1, |graph, call| reductions::global_pool(graph, call, Combine::Mean)),
    one("GlobalMaxPool", 1, |graph, call| reductions::global_pool(graph, call, Combine::Max)),
    served("Greater", 7),
    served("GreaterOrEqual", 12),
    served("GridSample", 16).with("align_corners mode padding_mode").except("integers"),
    one("GroupNormalization", 18, norms::group_normalization).with("epsilon num_groups stash_type"),
    served("HardSigmoid", 6).with("alpha beta"),
    served("HardSwish", 14),
    one("Identity", 1, |_, call| call.input(0)),
    several("If", 1, control::branch).with("else_branch then_branch").except("results of different ranks"),
    one("InstanceNormalization", 6, norms::instance_normalization).with("epsilon"),
    one("IsInf", 10, elementwise::is_inf).with("detect_negative detect_positive"),
    served("IsNaN", 9),
    one("LRN", 1, norms::local_response).with("alpha beta bias size"),
    several("LSTM", 7, |graph, call| recur(graph, call, Layer::Lstm))
        .with("activation_alpha activation_beta activations clip direction hidden_size input_forget layout"),
    several("LayerNormalization", 1, norms::layer_normalization).with("axis epsilon stash_type"),
    served("LeakyRelu", 6).with("alpha"),
    served("Less", 7),
    served("LessOrEqual", 12),
    served("Log", 6),
    one("LogSoftmax", 1, |graph, call| reductions::softmax(graph, call, true)).with("axis"),
    several("Loop", 1, control::repeat).with("body").except("a carried tensor that changes its rank"),
    one("LpNormalization", 1, norms::lp_normalization).with("axis p"),
    one("MatMul", 1, products::mat_mul),
    one("MatMulInteger", 10, quantised::mat_mul_integer),
    one("Max", 6, |graph, call| elementwise::of_all(graph, call, MAX)),
    one("MaxPool", 1, |graph, call| windows::pool(graph, call, Combine::Max))
        .with("auto_pad ceil_mode dilations kernel_shape pads storage_order strides")
        .except("the output of indices"),
    one("Mean", 6, |graph, call| elementwise::sum(graph, call, true)),
    one("Min", 6, |graph, call| elementwise::of_all(graph, call, MIN)),
    one("Mish", 18, activations::mish),
    served("Mod", 10).with("fmod"),
    served("Mul", 7),
    one("Multinomial", 7, random::multinomial).with("dtype sample_size seed"),
    served("Neg", 6),
    one("NonMaxSuppression", 10, detection::non_max_suppression).with("center_point_box"),
    served("NonZero", 9),
    served("Not", 1),
    one("OneHot", 9, constants::one_hot).with("axis"),
    served("Or", 7),
    one("PRelu", 7, activations::p_relu),
    one("Pad", 2, padding::pad).with("mode pads value"),
    one("Pow", 7, elementwise::pow),
    one("QLinearConv", 10, quantised::q_linear_conv).with(CONV).except("3-D kernels"),
    one("QLinearMatMul", 10, quantised::q_linear_mat_mul),
    one("QuantizeLinear", 10, quantised::quantize_linear).with("axis block_size output_dtype precision saturate"),
    one("RMSNormalization", 23, |graph, call| norms::norm(graph, call, false)).with("axis epsilon stash_type"),
    several("RNN", 7, |graph, call| recur(graph, call, Layer::Rnn))
        .with("activation_alpha activation_beta activations clip direction hidden_size layout"),
    one("RandomNormal", 1, random::normal).with("dtype mean scale seed shape"),
    one("RandomNormalLike", 1, random::normal).with("dtype mean scale seed"),
    one("RandomUniform", 1, random::uniform).with("dtype high low seed shape"),
    one("RandomUniformLike", 1, random::uniform).with("dtype high low seed"),
    one("Range", 11, constants::range).with("stash_type"),
    served("Reciprocal", 6),
    one("ReduceL1", 1, |graph, call| reductions::reduce_terms(graph, call, Terms::Sizes)).with(REDUCE),
    one("ReduceL2", 1, reductions::reduce_l2).with(REDUCE),
    one("ReduceLogSum", 1, reductions::reduce_log_sum).with(REDUCE),
    one("ReduceLogSumExp", 1, reductions::reduce_log_sum_exp).with(REDUCE),
    one("ReduceMax", 1, |graph, call| reductions::reduce(graph, call, Combine::Max)).with(REDUCE),
    one("ReduceMean", 1, |graph, call| reductions::reduce(graph, call, Combine::Mean)).with(REDUCE),
    one("ReduceMin", 1, |graph, call| reductions::reduce(graph, call, Combine::Min)).with(REDUCE),
    one("ReduceProd", 1, |graph, call| reductions::reduce(graph, call, Combine::Product)).with(REDUCE),
    one("ReduceSum", 1, |graph, call| reductions::reduce(graph, call, Combine::Sum)).with(REDUCE),
    one("ReduceSumSquare", 1, |graph, call| reductions::reduce_terms(graph, call, Terms::Squares)).with(REDUCE),
    served("Relu", 6),
    one("Reshape", 5, rearrange::reshape).with("allowzero"),
    one("Resize", 10, resize::resize)
        .with(
            "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
            keep_aspect_ratio_policy mode nearest_mode",
        )
        .except("interpolating integers"),
    one("RoiAlign", 10, detection::roi_align)
        .with("coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"),
    one("RotaryEmbedding", 23, attention::rotary::standard).with("interleaved num_heads rotary_embedding_dim"),
    served("Round", 11),
    one("STFT", 17, fourier::stft).with("onesided"),
    several("Scan", 8, control::scan)
        .with(
            "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes \
            scan_output_directions",
        )
        .except("`sequence_lens`"),
    one("Scatter", 9, indexing::scatter_elements).with("axis"),
    one("ScatterElements", 11, indexing::scatter_elements).with("axis reduction"),
    one("ScatterND", 11, indexing::scatter_nd).with("reduction"),
    one("Selu", 6, activations::selu).with("alpha gamma"),
    one("Shape", 1, constants::shape).with("end start"),
    served("Sigmoid", 6),
    served("Sign", 9),
    one("SimplifiedLayerNormalization", 1, |graph, call| norms::norm(graph, call, false))
        .with("axis epsilon stash_type"),
    served("Sin", 7),
    served("Sinh", 9),
    one("Size", 1, constants::size),
    one("Slice", 1, rearrange::slice).with("axes ends starts"),
    one("Softmax", 1, |graph, call| reductions::softmax(graph, call, false)).with("axis"),
    served("Softplus", 1),
    one("Softsign", 1, activations::softsign),
    one("SpaceToDepth", 1, rearrange::space_to_depth).with("blocksize mode"),
    several("Split", 2, rearrange::split).with("axis num_outputs split"),
    served("Sqrt", 6),
    one("Squeeze", 1, rearrange::squeeze).with("axes"),
    served("Sub", 7),
    one("Sum", 6, |graph, call| elementwise::sum(graph, call, false)),
    one("Swish", 24, |graph, call| activations::swish(graph, call, 1.0)).with("alpha"),
    served("Tan", 7),
    served("Tanh", 6),
    one("ThresholdedRelu", 10, activations::thresholded_relu).with("alpha"),
    one("Tile", 6, rearrange::tile),
    served("TopK", 1).with("axis k largest sorted"),
    one("Transpose", 1, rearrange::transpose).with("perm"),
    one("Trilu", 14, constants::trilu).with("upper"),
    one("Unsqueeze", 1, rearrange::unsqueeze).with("axes"),
    one("Upsample", 7, resize::resize).with("mode scales"),
    served("Where", 9),
    one("Xor", 7, elementwise::xor),
    several("com.microsoft.Attention", 1, attention::fused::attention)
        .with(
            "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim \
            scale unidirectional",
        )
        .off("do_rotary past_present_share_buffer")
        .without(&[(6, "past_sequence_length")])
        .except("rotary embeddings and a shared buffer"),
    one("com.microsoft.BiasGelu", 1, |graph, call| activations::biased(graph, call, "popops.gelu")),
    one("com.microsoft.DequantizeLinear", 1, quantised::dequantize_linear).with("axis"),
    several("com.microsoft.DynamicQuantizeLSTM", 1, recurrent::with_quantised_weights)
        .with("activation_alpha activation_beta activations clip direction hidden_size input_forget"),
    one("com.microsoft.DynamicQuantizeMatMul", 1, q_linear::dynamic_quantize_mat_mul),
    several("com.microsoft.EmbedLayerNormalization", 1, norms::embed_norm).with("epsilon mask_index_type"),
    one("com.microsoft.FastGelu", 1, |graph, call| activations::biased(graph, call, "popops.gelu_tanh")),
    one("com.microsoft.FusedConv", 1, convolutions::fused_conv)
        .with("activation activation_params auto_pad dilations group kernel_shape pads strides"),
    one("com.microsoft.FusedGemm", 1, products::fused_gemm)
        .with("activation activation_alpha activation_beta alpha beta transA transB"),
    one("com.microsoft.FusedMatMul", 1, products::fused_mat_mul).with("alpha transA transB transBatchA transBatchB"),
    one("com.microsoft.GatherBlockQuantized", 1, blocks::gather_block_quantized)
        .with("bits block_size gather_axis quantize_axis")
        .except("indices out of range"),
    one("com.microsoft.Gelu", 1, |graph, call| activations::biased(graph, call, "popops.gelu")),
    several("com.microsoft.GroupQueryAttention", 1, attention::grouped::attention)
        .with(
            "causal do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale \
            smooth_softmax softcap",
        )
        .off("qk_output")
        .without(&[
            (12, "k_scale"),
            (13, "v_scale"),
            (14, "q_norm_weight"),
            (15, "k_norm_weight"),
            (16, "query_seqlens"),
        ])
        .except("a quantised or sliding cache, norms of q and k, and the output of scores"),
    one("com.microsoft.MatMulIntegerToFloat", 1, q_linear::mat_mul_integer_to_float),
    one("com.microsoft.MatMulNBits", 1, blocks::mat_mul_n_bits)
        .with("K N accuracy_level bits block_size weight_prepacked")
        .off("weight_prepacked")
        .without(&[(4, "g_idx")])
        .except("`g_idx`, and weights that are packed for a GPU"),
    several("com.microsoft.MultiHeadAttention", 1, attention::fused::multi_head)
        .with("mask_filter_value num_heads scale unidirectional")
        .without(&[(8, "past_sequence_length"), (9, "cache_indirection")])
        .except("a shared buffer"),
    one("com.microsoft.QGemm", 1, q_linear::gemm).with("alpha transA transB"),
    one("com.microsoft.QLinearAdd", 1, q_linear::add),
    one("com.microsoft.QLinearAveragePool", 1, q_linear::average_pool)
        .with("auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"),
    one("com.microsoft.QLinearConcat", 1, q_linear::concat).with("axis"),
    one("com.microsoft.QLinearGlobalAveragePool", 1, q_linear::global_average_pool).with("channels_last"),
    one("com.microsoft.QLinearLeakyRelu", 1, q_linear::leaky_relu).with("alpha"),
    one("com.microsoft.QLinearMul", 1, q_linear::mul),
    one("com.microsoft.QLinearSigmoid", 1, q_linear::sigmoid),
    one("com.microsoft.QLinearSoftmax", 1, q_linear::softmax).with("axis opset"),
    one("com.microsoft.QLinearWhere", 1, q_linear::select),
    one("com.microsoft.QuantizeLinear", 1, quantised::quantize_linear).with("axis"),
    one("com.microsoft.QuickGelu", 1, |graph, call| activations::swish(graph, call, 1.702)).with("alpha"),
    one("com.microsoft.RotaryEmbedding", 1, attention::rotary::fused)
        .with("interleaved is_packed_batching num_heads rotary_embedding_dim scale")
        .off("is_packed_batching")
        .except("packed batches"),
    several("com.microsoft.SkipLayerNormalization", 1, |graph, call| norms::skip_norm(graph, call, true))
        .with("epsilon"),
    several("com.microsoft.SkipSimplifiedLayerNormalization", 1, |graph, call| norms::skip_norm(graph, call, false))
        .with("epsilon"),
];
