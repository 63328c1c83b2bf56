//! A fast Fourier transform of any length.
//!
//! Stockham's passes take one prime factor of the length each. A length with a large factor becomes a convolution whose
//! length is a power of two, as Bluestein showed. Several lines are transformed at once, with their samples interleaved,
//! so that each pass works on whole vectors.

use std::f64::consts::TAU;
use tilerun_sdk::{
    Isa,
    simd::{self, Kernel, Simd},
};

/// A pass for a larger prime would be slower than the convolution.
const LARGEST_FACTOR: usize = 61;

type Complex = [f32; 2];

/// The real and the imaginary parts of `[samples, lines]`.
pub(crate) type Parts<'a> = [&'a mut [f32]; 2];

/// The small prime factors, each as often as it divides `length`.
fn factors(mut length: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let factor = (2..=LARGEST_FACTOR.min(length)).find(|&factor| length.is_multiple_of(factor))?;
        length /= factor;
        Some(factor)
    })
}

/// The samples that a line needs room for.
pub(crate) fn padded_length(length: usize) -> usize {
    if factors(length).product::<usize>() == length { length } else { (2 * length).next_power_of_two() }
}

/// The complex multiplications that a line takes.
pub(crate) fn multiplications(length: usize) -> usize {
    let padded = padded_length(length);
    let once = padded * factors(padded).sum::<usize>();
    if padded == length { once } else { 2 * once + padded + 2 * length }
}

/// How many complex numbers [`table`] gives.
pub(crate) fn table_length(length: usize) -> usize {
    let padded = padded_length(length);
    if padded == length { length } else { 2 * padded + length }
}

/// The roots of unity and, for a convolution, its kernel's spectrum and the chirp.
pub(crate) fn table(isa: Isa, length: usize) -> Vec<Complex> {
    let root = |step: usize, steps: usize| {
        let (sine, cosine) = (-TAU * step as f64 / steps as f64).sin_cos();
        [cosine as f32, sine as f32]
    };
    let padded = padded_length(length);
    let mut table: Vec<_> = (0..padded).map(|step| root(step, padded)).collect();
    if padded > length {
        let chirp: Vec<_> = (0..length).map(|place| root(place * place % (2 * length), 2 * length)).collect();
        let [mut real, mut imaginary, mut spare_real, mut spare_imaginary] = [(); 4].map(|()| vec![0.0; padded]);
        for (distance, factor) in chirp.iter().enumerate() {
            for place in [distance, (padded - distance) % padded] {
                real[place] = factor[0] / padded as f32;
                imaginary[place] = -factor[1] / padded as f32;
            }
        }
        let mut kernel = [&mut real[..], &mut imaginary[..]];
        run_passes(isa, &table, &mut kernel, &mut [&mut spare_real, &mut spare_imaginary]);
        table.extend(kernel[0].iter().zip(kernel[1].iter()).map(|(&real, &imaginary)| [real, imaginary]));
        table.extend(chirp);
    }
    table
}

/// Transforms the first `length` samples of each line. The others must be zeros. `data` and `spare` may trade places.
pub(crate) fn transform<'a>(isa: Isa, length: usize, table: &[Complex], data: &mut Parts<'a>, spare: &mut Parts<'a>) {
    if table.len() == length {
        return run_passes(isa, table, data, spare);
    }
    let padded = (table.len() - length) / 2;
    let lines = data[0].len() / padded;
    let (roots, rest) = table.split_at(padded);
    let (kernel, chirp) = rest.split_at(padded);
    multiply(data, lines, chirp);
    run_passes(isa, roots, data, spare);
    multiply(data, lines, kernel);
    // With the parts swapped, the transform is its own inverse.
    data.reverse();
    run_passes(isa, roots, data, spare);
    data.reverse();
    multiply(data, lines, chirp);
}

fn multiply([real, imaginary]: &mut Parts, lines: usize, factors: &[Complex]) {
    for ((real, imaginary), &[c, s]) in real.chunks_mut(lines).zip(imaginary.chunks_mut(lines)).zip(factors) {
        for (real, imaginary) in real.iter_mut().zip(imaginary) {
            [*real, *imaginary] = [*real * c - *imaginary * s, *real * s + *imaginary * c];
        }
    }
}

fn run_passes<'a>(isa: Isa, roots: &[Complex], data: &mut Parts<'a>, spare: &mut Parts<'a>) {
    let mut done = 1;
    for factor in factors(roots.len()) {
        simd::dispatch(isa, Pass { roots, factor, done, from: data, to: spare });
        std::mem::swap(data, spare);
        done *= factor;
    }
}

/// Turns `done` interleaved transforms into `factor` times as many, each as many times shorter.
struct Pass<'a, 'b> {
    roots: &'a [Complex],
    factor: usize,
    done: usize,
    from: &'a Parts<'b>,
    to: &'a mut Parts<'b>,
}

impl Kernel for Pass<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { roots, factor, done, from, to } = self;
        let length = roots.len();
        let run = from[0].len() / length * done;
        let shorter = length / done / factor;
        let mut weights = [[0.0; 2]; LARGEST_FACTOR];
        for sample in 0..shorter {
            for residue in 0..factor {
                let mut root = residue * sample * done;
                for weight in &mut weights[..factor] {
                    *weight = roots[root];
                    root += residue * shorter * done;
                    root -= if root >= length { length } else { 0 };
                }
                for start in (0..run).step_by(S::LANES) {
                    let lanes = S::LANES.min(run - start);
                    let mut sum = [simd.zero(); 2];
                    for (term, &[cosine, sine]) in weights[..factor].iter().enumerate() {
                        let place = (sample + term * shorter) * run + start;
                        let real = simd.load_partial(&from[0][place..place + lanes]);
                        let imaginary = simd.load_partial(&from[1][place..place + lanes]);
                        sum[0] = simd.fma(real, simd.splat(cosine), simd.fma(imaginary, simd.splat(-sine), sum[0]));
                        sum[1] = simd.fma(real, simd.splat(sine), simd.fma(imaginary, simd.splat(cosine), sum[1]));
                    }
                    let place = (sample * factor + residue) * run + start;
                    simd.store_partial(&mut to[0][place..place + lanes], sum[0]);
                    simd.store_partial(&mut to[1][place..place + lanes], sum[1]);
                }
            }
        }
    }
}
