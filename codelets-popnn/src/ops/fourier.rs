//! Fourier transforms. A tile takes whole frames.

use super::common::{as_type, check_floats, describe};
use crate::fft;
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{pieces, shapes};
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, Size, Tensor, bail, ensure};

tilerun_sdk::register!(ops: Dft, Stft);

/// The table of a longer transform would take gigabytes.
const LONGEST: i64 = 1 << 24;

/// The discrete Fourier transform along an axis, for any length. The last axis holds a real number, or the two parts of
/// a complex one.
#[derive(Deserialize, JsonSchema)]
struct Dft {
    /// The axis; -2 is the last that it can be.
    #[serde(default = "last_axis")]
    axis: i64,
    /// The signal's length, to which x is cut or padded with zeros. By default it is x's own.
    length: Option<Size>,
    /// Whether it is the inverse transform, which divides by the length.
    #[serde(default)]
    inverse: bool,
    /// Whether the signal is real, and its spectrum is only the first length/2 + 1 numbers.
    #[serde(default)]
    onesided: bool,
}

fn last_axis() -> i64 {
    -2
}

fn check_numbers(x: &Fact, length: &Size, must_be_real: bool) -> Result<()> {
    let may_have = |parts: usize| x.shape.last().is_some_and(|last| !last.differs(&parts.into()));
    ensure!(may_have(1) || may_have(2), "the last axis of {:?} must hold 1 or 2 parts of a number", x.shape);
    ensure!(may_have(1) || !must_be_real, "a one-sided transform needs a real signal, not one of {:?}", x.shape);
    let is_in_range = length.value().is_none_or(|length| (1..=LONGEST).contains(&length));
    ensure!(is_in_range, "a transform's length must be 1 to {LONGEST}, not {length}");
    Ok(())
}

fn frequencies(length: &Size, onesided: bool) -> Size {
    if onesided { length.div_floor(2) + 1 } else { length.clone() }
}

impl Dft {
    fn axis_and_length(&self, x: &Fact) -> Result<(usize, Size)> {
        let axis = x.axis(self.axis)?;
        ensure!(axis + 1 < x.rank(), "axis = {} is the one that holds a number's parts", self.axis);
        let own = if self.inverse && self.onesided { (&x.shape[axis] - 1) * 2 } else { x.shape[axis].clone() };
        Ok((axis, self.length.clone().unwrap_or(own)))
    }
}

impl Op for Dft {
    const NAME: &str = "popnn.dft";
    const INPUTS: &[&str] = &["x, […, 1 or 2]"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_floats(&["x"], inputs)?;
        let x = &inputs[0];
        let (axis, length) = self.axis_and_length(x)?;
        let halves_the_result = self.onesided && !self.inverse;
        check_numbers(x, &length, halves_the_result)?;
        let parts = if self.onesided && self.inverse { 1 } else { 2 };
        Ok(vec![x.with_size(axis, frequencies(&length, halves_the_result)).with_size(x.rank() - 1, parts)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let (axis, length) = self.axis_and_length(&graph.facts(inputs)[0])?;
        let last = shape.len() - 1;
        let order: Vec<_> = (0..last).filter(|&other| other != axis).chain([axis, last]).collect();
        let x = as_type(graph, inputs[0], DType::Float)?.permute(&order);
        let mut framed: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
        framed.insert(last - 1, 1);
        let out =
            Frames { length: length.fixed()?, step: 0, window: None, inverse: self.inverse }.plan(graph, x, &framed);
        let out = out.at(last - 1, 0).permute(&shapes::inverse_order(&order));
        Ok(vec![as_type(graph, out.into(), dtype)?.into()])
    }
}

/// The discrete Fourier transform of each frame of a signal, as [batch, frames, frequencies, 2].
#[derive(Deserialize, JsonSchema)]
struct Stft {
    /// The samples between the starts of two frames.
    frame_step: Size,
    /// The samples of a frame. By default they are those of the window, or else of the signal.
    frame_length: Option<Size>,
    /// Whether the signal is real, and only the first frame_length/2 + 1 frequencies are given.
    #[serde(default = "yes")]
    onesided: bool,
}

fn yes() -> bool {
    true
}

impl Stft {
    fn length(&self, inputs: &[Fact]) -> Size {
        let implied = inputs.get(1).map_or_else(|| inputs[0].shape[1].clone(), Fact::elements);
        self.frame_length.clone().unwrap_or(implied)
    }
}

impl Op for Stft {
    const NAME: &str = "popnn.stft";
    const INPUTS: &[&str] = &["signal, [batch, samples, 1 or 2]", "window, [frame_length]"];
    const OPTIONAL_INPUTS: usize = 1;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_floats(&["the signal", "the window"], inputs)?;
        let [batch, samples, _] = &inputs[0].shape[..] else {
            bail!("the signal must be [batch, samples, 1 or 2], not {:?}", inputs[0].shape);
        };
        let length = self.length(inputs);
        check_numbers(&inputs[0], &length, self.onesided)?;
        if let Some(window) = inputs.get(1) {
            let fits = window.may_have_shape(std::slice::from_ref(&length));
            ensure!(fits, "a frame has {length} samples, but the window is {:?}", window.shape);
        }
        ensure!(*self.frame_step.bounds().end() > 0, "frame_step must be at least 1, not {}", self.frame_step);
        let room = samples - &length;
        ensure!(*room.bounds().end() >= 0, "a frame has {length} samples, but the signal has only {samples}");
        let frames = room.div_floor(self.frame_step.max(1)) + 1;
        Ok(vec![Fact::new(inputs[0].dtype, [batch.clone(), frames, frequencies(&length, self.onesided), 2.into()])])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let length = self.length(&graph.facts(inputs)).fixed()?;
        let signal = as_type(graph, inputs[0], DType::Float)?;
        let window = inputs.get(1).map(|&window| as_type(graph, window, DType::Float)).transpose()?;
        let out = Frames { length, step: self.frame_step.fixed()?, window, inverse: false }.plan(graph, signal, &shape);
        Ok(vec![as_type(graph, out.into(), dtype)?.into()])
    }
}

struct Frames {
    length: usize,
    step: usize,
    window: Option<Tensor>,
    inverse: bool,
}

impl Frames {
    /// From `[signals.., samples, parts]` to `shape`, which is `[signals.., frames, results, parts]`.
    fn plan(&self, graph: &mut Graph, x: Tensor, shape: &[usize]) -> Tensor {
        let out = graph.variable("transform", DType::Float, shape);
        let table = graph.constant("roots", fft::table(graph.target().simd, self.length).as_flattened());
        let axis = x.rank() - 2;
        let flops = shape[..=axis].iter().product::<usize>().saturating_mul(8 * fft::multiplications(self.length));
        let boxes = pieces::cut(&shape[..=axis], pieces::count(graph.target(), flops / 4), |_| 1);
        let set = graph.compute_set("transform");
        for (tile, ranges) in boxes.iter().enumerate() {
            let frames = &ranges[axis];
            let samples = frames.start * self.step..x.shape()[axis].min((frames.end - 1) * self.step + self.length);
            graph.map(&out.window(ranges), tile);
            (graph.vertex(set, tile, "popnn::Fourier").tensor("x", &x.window(&ranges[..axis]).slice(axis, samples)))
                .list("window", self.window)
                .tensor("out", &out.window(ranges))
                .tensor("table", &table)
                .scalar("length", self.length)
                .scalar("step", self.step)
                .scalar("inverse", self.inverse)
                .add();
        }
        graph.execute(set);
        describe(graph, &format!("transforms of length {}", self.length), boxes.len(), flops);
        out
    }
}
