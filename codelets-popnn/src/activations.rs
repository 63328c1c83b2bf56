//! The functions that a recurrent layer's gates may apply.

use crate::cell::Cell;
use tilerun_kernels::maths;
use tilerun_sdk::{
    Isa, Result, bail, ensure,
    simd::{self, Kernel, Simd},
};

#[derive(Clone, Copy)]
pub(crate) enum Function {
    Sigmoid,
    Tanh,
    Relu,
    Softsign,
    Softplus,
    LeakyRelu,
    ThresholdedRelu,
    Elu,
    Affine,
    ScaledTanh,
    HardSigmoid,
}

/// In the order of their numbers, each with its name and the defaults of the parameters that it takes.
const FUNCTIONS: [(Function, &str, &[f32]); 11] = [
    (Function::Sigmoid, "Sigmoid", &[]),
    (Function::Tanh, "Tanh", &[]),
    (Function::Relu, "Relu", &[]),
    (Function::Softsign, "Softsign", &[]),
    (Function::Softplus, "Softplus", &[]),
    (Function::LeakyRelu, "LeakyRelu", &[0.01]),
    (Function::ThresholdedRelu, "ThresholdedRelu", &[1.0]),
    (Function::Elu, "Elu", &[1.0]),
    (Function::Affine, "Affine", &[1.0, 0.0]),
    (Function::ScaledTanh, "ScaledTanh", &[1.0, 1.0]),
    (Function::HardSigmoid, "HardSigmoid", &[0.2, 0.5]),
];

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub(crate) struct Activations {
    /// The functions of each direction in turn, as ONNX names and orders them. By default they are sigmoids and tanh.
    activations: Vec<String>,
    /// The first parameter of each of those that takes one.
    activation_alpha: Vec<f32>,
    /// The second parameter of each of those that takes two.
    activation_beta: Vec<f32>,
}

impl Activations {
    /// For each direction, what [`Activation::from_words`] reads for each of its functions.
    pub fn table(&self, cell: Cell, directions: usize) -> Result<Vec<Vec<u32>>> {
        let usual = cell.usual_functions();
        let needed = directions * usual.len();
        let given = self.activations.len();
        // ONNX's own default for `RNN` names two, whatever the direction.
        let fits = given == 0 || given == needed || (cell == Cell::Rnn && given == 2);
        ensure!(fits, "activations must name {needed} functions, not {given}");
        let mut parameters = [self.activation_alpha.iter(), self.activation_beta.iter()];
        let mut table = vec![Vec::new(); directions];
        for place in 0..needed {
            let function = self.activations.get(place).map_or(Ok(usual[place % usual.len()]), |name| named(name))?;
            let mut words = [function as u32, 0, 0];
            let (.., defaults) = FUNCTIONS[function as usize];
            for ((word, given), default) in words[1..].iter_mut().zip(&mut parameters).zip(defaults) {
                *word = given.next().unwrap_or(default).to_bits();
            }
            table[place / usual.len()].extend(words);
        }
        Ok(table)
    }
}

fn named(name: &str) -> Result<Function> {
    match FUNCTIONS.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name)) {
        Some(&(function, ..)) => Ok(function),
        None => bail!("an activation cannot be {name:?}, only {}", FUNCTIONS.map(|(_, known, _)| known).join(", ")),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Activation {
    function: Function,
    alpha: f32,
    beta: f32,
}

impl Activation {
    /// From a function's number and the bits of its parameters.
    pub fn from_words([number, alpha, beta]: [u32; 3]) -> Result<Self> {
        let Some(&(function, ..)) = FUNCTIONS.get(number as usize) else {
            bail!("no function has the number {number}")
        };
        Ok(Self { function, alpha: f32::from_bits(alpha), beta: f32::from_bits(beta) })
    }

    /// Applies it to each value, once that is held within ±`clip`.
    pub fn apply(self, isa: Isa, clip: f32, values: &mut [f32]) {
        let Self { alpha, beta, .. } = self;
        if clip.is_finite() {
            values.iter_mut().for_each(|x| *x = x.clamp(-clip, clip));
        }
        let mut each = |function: &dyn Fn(f32) -> f32| values.iter_mut().for_each(|x| *x = function(*x));
        match self.function {
            Function::Sigmoid => simd::dispatch(isa, Squash { is_tanh: false, values }),
            Function::Tanh => simd::dispatch(isa, Squash { is_tanh: true, values }),
            Function::Relu => values.iter_mut().for_each(|x| *x = if *x < 0.0 { 0.0 } else { *x }),
            Function::HardSigmoid => values.iter_mut().for_each(|x| *x = (alpha * *x + beta).clamp(0.0, 1.0)),
            Function::Softsign => each(&|x| x / (1.0 + x.abs())),
            Function::Softplus => each(&|x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
            Function::LeakyRelu => each(&|x| if x < 0.0 { alpha * x } else { x }),
            Function::ThresholdedRelu => each(&|x| if x <= alpha { 0.0 } else { x }),
            Function::Elu => each(&|x| if x < 0.0 { alpha * x.exp_m1() } else { x }),
            Function::Affine => each(&|x| alpha * x + beta),
            Function::ScaledTanh => each(&|x| alpha * (beta * x).tanh()),
        }
    }
}

struct Squash<'a> {
    is_tanh: bool,
    values: &'a mut [f32],
}

impl Kernel for Squash<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for values in self.values.chunks_mut(S::LANES) {
            let x = simd.load_partial(values);
            simd.store_partial(values, if self.is_tanh { maths::tanh(simd, x) } else { maths::sigmoid(simd, x) });
        }
    }
}
