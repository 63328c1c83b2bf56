//! `poplin.block_quantised_matmul` and `poplin.dequantise_blocks`.

use super::{matmul::Matmul, quantised::contiguous};
use crate::{dequantise, host, problem::Coded, rules};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{dense::coded::Format, epilogue::Activation};
use tilerun_sdk::{
    DType, Element, Encoding, Fact, Graph, Op, Operand, Precision, Result, Rule, Size, Tensor, bail, ensure, f16,
};

tilerun_sdk::register!(ops: BlockQuantisedMatmul, DequantiseBlocks);

/// Multiplies by n×k weights that stay 2, 4 or 8 bits each: a·wᵀ + bias, where w is what `poplin.dequantise_blocks`
/// makes of the codes. a, the scales, the bias and the result are all float or all half. The CPU reads the codes where
/// they lie, if each row of them and each block is a multiple of 32 bits. Otherwise, and on an IPU, each run first
/// dequantises them.
#[derive(Deserialize, JsonSchema)]
struct BlockQuantisedMatmul {
    #[serde(flatten)]
    coding: Coding,
    /// What is applied to each result, after the bias.
    #[serde(default)]
    activation: Activation,
}

/// (code - zero)·scale for each of the codes that are packed along the last axis of a uint8 tensor, low bits first. Each
/// block of codes has its own scale and zero point. The result has the scales' type, which is float or half.
#[derive(Deserialize, JsonSchema)]
struct DequantiseBlocks {
    #[serde(flatten)]
    coding: Coding,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Coding {
    /// The bits of a code: 2, 4 or 8.
    bits: usize,
    /// How many neighbouring codes share a scale and a zero point.
    #[schemars(range(min = 1))]
    block_size: usize,
    /// How many codes a row has, if its last bits are padding.
    length: Option<usize>,
}

impl Default for Coding {
    fn default() -> Self {
        Self { bits: 4, block_size: 32, length: None }
    }
}

impl Coding {
    fn format(&self, bytes: usize) -> Result<Format> {
        let Self { bits, block_size, length } = *self;
        ensure!(matches!(bits, 2 | 4 | 8), "bits must be 2, 4 or 8, not {bits}");
        ensure!(block_size > 0, "block_size must be at least 1");
        let room = bytes * (8 / bits);
        let depth = length.unwrap_or(room);
        ensure!(depth <= room, "rows of {bytes} bytes cannot hold {depth} codes of {bits} bits");
        Ok(Format { bits, block_size: block_size.min(room.max(1)), depth, bytes })
    }

    /// What the codes, the scales and the zero points stand for.
    fn reals(&self, inputs: &[Fact]) -> Result<Fact> {
        let codes = &inputs[0];
        let scales = &inputs[1];
        let zeros = &inputs[2];
        ensure!(codes.dtype == DType::Uint8, "the codes must be uint8, not {}", codes.dtype);
        let Some((bytes, rows)) = codes.shape.split_last() else { bail!("the codes cannot be a scalar") };
        let format = self.format(bytes.fixed()?)?;
        let dtype = scales.dtype;
        ensure!(dtype.is_float(), "the scales must be float or half, not {dtype}");
        ensure!(
            [dtype, DType::Uint8].contains(&zeros.dtype),
            "the zeros must be {dtype} or uint8, not {}",
            zeros.dtype
        );
        let with_last = |size: usize| [rows, &[Size::from(size)]].concat();
        let blocks = with_last(format.blocks());
        for (name, numbers) in [("scales", scales), ("zeros", zeros)] {
            let fits = numbers.elements() == 1 || numbers.may_have_shape(&blocks);
            ensure!(fits, "the {name} must be one number or have the shape {blocks:?}, not {:?}", numbers.shape);
        }
        Ok(Fact::new(dtype, with_last(format.depth)))
    }

    fn problem(&self, graph: &mut Graph, inputs: &[Operand]) -> Result<Coded> {
        let codes = inputs[0].dense()?;
        let (rows, bytes) = codes.shape().split_at(codes.rank() - 1);
        let rows = rows.iter().product();
        let format = self.format(bytes[0])?;
        let mut numbers = |numbers: Tensor| match numbers.len() {
            1 => numbers.reshape(&[1, 1]),
            _ => row_major(graph, numbers).reshape(&[rows, format.blocks()]),
        };
        let scales = numbers(inputs[1].dense()?);
        let zeros = numbers(inputs[2].dense()?);
        Ok(Coded { format, codes: row_major(graph, codes).reshape(&[rows, format.bytes]), scales, zeros })
    }
}

/// A constant is rearranged once, and anything else in each run.
fn row_major(graph: &mut Graph, tensor: Tensor) -> Tensor {
    fn copy<T: Element>(encoding: &mut Encoding) -> Result<()> {
        if let (Some(from), Some(to)) = (encoding.dense::<T>(), encoding.output::<T>(0)) {
            from.copy_to(to);
        }
        Ok(())
    }
    if tensor.is_contiguous() || !graph.is_constant(&tensor.into()) {
        return contiguous(graph, tensor);
    }
    let copy = match tensor.dtype() {
        DType::Float => copy::<f32>,
        DType::Half => copy::<f16>,
        _ => copy::<u8>,
    };
    graph.pack_tensor(&tensor, "row-major", tensor.dtype(), tensor.shape(), copy)
}

impl Op for DequantiseBlocks {
    const NAME: &str = "poplin.dequantise_blocks";
    const INPUTS: &[&str] =
        &["codes, […, bytes]", "scales, one number or […, blocks]", "zeros, likewise, and they may be uint8"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        Ok(vec![self.coding.reals(inputs)?])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (_, shape) = graph.result_of(&self, inputs)?;
        let coded = self.coding.problem(graph, inputs)?;
        let reals = dequantise::plan(graph, &coded)?;
        graph.describe_plan(&format!("codes of {} bits", coded.format.bits), 2.0 * reals.len() as f64);
        Ok(vec![reals.reshape(&shape).into()])
    }
}

impl Op for BlockQuantisedMatmul {
    const NAME: &str = "poplin.block_quantised_matmul";
    const INPUTS: &[&str] = &[
        "a, […, m, k]",
        "codes, [n, bytes]",
        "scales, one number or [n, blocks]",
        "zeros, likewise, and they may be uint8",
        "bias, [n]",
    ];
    const OPTIONAL_INPUTS: usize = 1;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = rules::block_quantised::RULES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let a = &inputs[0];
        let weights = self.coding.reals(&inputs[1..])?;
        let dtype = weights.dtype;
        let ([.., _, columns], [features, depth]) = (&a.shape[..], &weights.shape[..]) else {
            bail!("a must be matrices and the codes one matrix, not of shapes {:?} and {:?}", a.shape, inputs[1].shape)
        };
        ensure!(a.dtype == dtype, "a must be {dtype}, as the scales are, not {}", a.dtype);
        ensure!(!columns.differs(depth), "a has {columns} columns, but each row of the weights has {depth} codes");
        if let Some(bias) = inputs.get(4) {
            let fits = bias.dtype == dtype && bias.may_have_shape(std::slice::from_ref(features));
            ensure!(fits, "the bias must be {dtype} [{features}], not {} {:?}", bias.dtype, bias.shape);
        }
        Ok(vec![Fact::new(dtype, a.with_size(a.rank() - 1, features.clone()).shape)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (_, shape) = graph.result_of(&self, inputs)?;
        let a = inputs[0].dense()?;
        let bias = inputs.get(4).map(Operand::dense).transpose()?;
        let mut coded = self.coding.problem(graph, &inputs[1..])?;
        let format = coded.format;
        if graph.target().is_host() && format.has_whole_words() && !a.is_empty() && !coded.codes.is_empty() {
            coded.scales = row_major(graph, coded.for_each_block(coded.scales));
            let rows = contiguous(graph, a).reshape(&[a.len() / format.depth, format.depth]);
            return Ok(vec![host::plan_coded(graph, rows, &coded, bias, self.activation)?.reshape(&shape).into()]);
        }
        let weights = dequantise::plan(graph, &coded)?.transpose();
        let factors: Vec<_> = [a, weights].into_iter().chain(bias).map(Operand::from).collect();
        let product = Matmul { precision: Precision::default(), activation: self.activation }.plan(graph, &factors)?;
        let plan = format!("codes of {} bits, dequantised to {} and multiplied", format.bits, a.dtype());
        graph.describe_plan(&plan, 2.0 * shape.iter().product::<usize>() as f64 * format.depth as f64);
        Ok(product)
    }
}
