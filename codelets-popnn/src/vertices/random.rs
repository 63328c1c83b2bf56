//! Random numbers. Each is a hash of a key and its own place, so it does not matter who computes it.

use crate::costs;
use std::{
    f32::consts::TAU,
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicU64, Ordering},
    time::SystemTime,
};
use tilerun_sdk::{
    Cycles, Fields, InOut, Input, List, Output, Prepared, Result, Target, Vertex, VertexKind, Worker, bail, ensure,
};

tilerun_sdk::register!(vertices: Key, NextKey, Random);

/// Number `place` of the SplitMix64 sequence that starts from `seed`.
fn split_mix(seed: u64, place: u64) -> u64 {
    let mut bits = seed.wrapping_add(place.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

fn digest(words: &[u32]) -> u64 {
    words.iter().fold(0, |digest, &word| split_mix(digest, word.into()))
}

/// Key `number` of a seed's sequence. Without a seed, it cannot be foreseen.
fn make_key(seed: &List<Input<u32>>, number: u64, key: &mut [u32]) -> Result<()> {
    ensure!(key.len() == 2, "a key has 2 words, not {}", key.len());
    // The child of a `fork` has its parent's `RandomState`.
    let unforeseen = || RandomState::new().hash_one((std::process::id(), SystemTime::now()));
    let bits = split_mix(seed.iter().next().map_or_else(unforeseen, digest), number);
    key.copy_from_slice(&[bits as u32, (bits >> 32) as u32]);
    Ok(())
}

/// Two hashes, in 32-bit arithmetic.
const KEY_INSTRUCTIONS: u64 = 60;

/// Gives one step the next of its keys of a seed's sequence, or without a seed a new one.
#[derive(Fields)]
struct Key {
    /// None, or any number of words.
    seed: List<Input<u32>>,
    /// Tells it from the other steps that have this seed.
    step: u32,
    /// One word: how many keys it has given.
    count: InOut<u32>,
    /// Two words.
    key: Output<u32>,
}

impl Vertex for Key {
    fn name() -> String {
        "popnn::Key".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let [count] = &mut *self.count else { bail!("count must have one word") };
        let number = u64::from(*count) << u32::BITS | u64::from(self.step);
        *count = count.wrapping_add(1);
        make_key(&self.seed, number, &mut self.key)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::instructions(target, KEY_INSTRUCTIONS)
    }
}

/// Gives the next key of a seed's sequence each time that it runs.
#[derive(Fields)]
struct NextKey {
    /// None, or any number of words.
    seed: List<Input<u32>>,
    /// How many keys have been given.
    count: Prepared<AtomicU64>,
    /// Two words.
    key: Output<u32>,
}

impl Vertex for NextKey {
    fn name() -> String {
        "popnn::NextKey".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        make_key(&self.seed, self.count.fetch_add(1, Ordering::Relaxed), &mut self.key)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::instructions(target, KEY_INSTRUCTIONS)
    }
}

/// Sets each element to `offset` plus `scale` times a number that is uniform in [0, 1), or standard normal.
#[derive(Fields)]
struct Random {
    /// Any number of words.
    key: Input<u32>,
    /// Any shape.
    out: Output<f32>,
    /// The place of the first element among all that the key gives.
    first: u64,
    /// Whether the numbers are normal.
    normal: bool,
    /// What each number is multiplied by.
    scale: f32,
    /// What is then added.
    offset: f32,
}

/// The low 24 bits, as a number in [0, 1).
fn fraction(bits: u64) -> f32 {
    (bits & 0xff_ffff) as f32 / (1 << 24) as f32
}

impl Vertex for Random {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popnn::Random".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        ensure!(self.first.is_multiple_of(2), "numbers come in pairs, so first cannot be {}", self.first);
        let seed = digest(&self.key);
        for (out, pair) in self.out.chunks_mut(2).zip(self.first / 2..) {
            let bits = split_mix(seed, pair);
            let mut numbers = [fraction(bits), fraction(bits >> 32)];
            if self.normal {
                // Box and Muller's transform.
                let radius = (-2.0 * (1.0 - numbers[0]).ln()).sqrt();
                let (sine, cosine) = (TAU * numbers[1]).sin_cos();
                numbers = [radius * cosine, radius * sine];
            }
            out.iter_mut().zip(numbers).for_each(|(out, number)| *out = self.offset + self.scale * number);
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // A tile has one instruction for two random floats of either kind. They are then scaled, shifted and stored.
        Cycles::new(costs::scalar_loop(target, self.out.len().div_ceil(2), 4))
    }
}
