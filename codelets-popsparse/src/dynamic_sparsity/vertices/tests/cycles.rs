//! The estimators against the cost functions of Graphcore's PopLibs.

use super::{
    super::{
        block::Block,
        element_wise::ElementWise,
        gradient::GradW,
        rearrange::{BlockTranspose, amp_group},
    },
    numbers::gather,
    *,
};
use tilerun_sdk::{f16, testing::Harness};

/// AMP units; buckets, those with the id, and sub-groups in each; the busiest worker's rows, their length and its batch.
type Case = [usize; 7];

/// A vertex whose first bucket holds all `rows` wanted rows.
fn filled(harness: Harness, case: Case, side: usize, rows: usize) -> Harness {
    let [units, buckets, matching, groups, _, len, _] = case;
    let mut target = Target::preset("mk2").unwrap();
    target.amp_units_half = units;
    target.amp_units_mixed = units;
    target.amp_units_float = units;
    let bucket = |bucket| (0..groups).map(|group| (bucket < matching && group == 0, Vec::new())).collect();
    let mut buckets = Buckets { groups: (0..buckets).map(bucket).collect(), side };
    buckets.groups[0][0].1 = (0..rows).map(|row| (row, (0..len as u16).collect())).collect();
    let (shape, meta) = buckets.meta(false);
    harness.target(target).shaped("meta", &shape, &meta).scalar("zero", 0)
}

fn zeros<T: Float>(harness: Harness, field: &str, shape: &[usize]) -> Harness {
    harness.shaped(field, shape, &vec![T::default(); shape.iter().product()])
}

fn product<T: Float, P: Float>(harness: Harness, shape: [usize; 2]) -> u64 {
    let harness = zeros::<T>(zeros::<T>(harness, "values", &[0]), "dense", &shape);
    zeros::<P>(harness, "out", &shape).scalar("id", WANTED[0]).scalar("rearrange", false).cycles().unwrap()
}

fn element_wise<T: Float, const FAMILY: usize>(case @ [.., rows, _, batch]: Case) -> u64 {
    let rows = if FAMILY == 2 { rows } else { 6 * rows };
    product::<T, f32>(filled(Harness::new::<ElementWise<T, FAMILY>>(), case, 1, rows), [1, batch])
}

fn block<T: Float, P: Float, const SIDE: usize, const GRAD_A: bool>(case @ [.., rows, _, batch]: Case) -> u64 {
    product::<T, P>(filled(Harness::new::<Block<T, P, SIDE, GRAD_A>>(), case, SIDE, rows), [6 * batch, SIDE])
}

fn gradient<T: Float, P: Float, const SIDE: usize, const AMP: bool>(case @ [.., rows, _, batch]: Case) -> u64 {
    let harness = filled(Harness::new::<GradW<T, P, SIDE, AMP>>(), case, SIDE, if AMP { rows } else { 6 * rows });
    let shape: &[usize] = match (SIDE, AMP) {
        (1, _) => &[1, batch],
        (_, false) => &[batch, SIDE],
        (_, true) => &[1, batch / amp_group(T::DTYPE), SIDE, amp_group(T::DTYPE)],
    };
    let harness = zeros::<T>(zeros::<T>(harness, "gradient", shape), "dense", shape);
    zeros::<P>(harness, "out", &[0]).tensor("id", &[WANTED[0] as u32]).cycles().unwrap()
}

fn transpose<T: Float>(side: usize, blocks: usize, batch: usize) -> u64 {
    let harness = zeros::<T>(Harness::new::<BlockTranspose<T>>(), "from", &[batch, blocks * side]);
    zeros::<T>(harness, "to", &[blocks, batch / amp_group(T::DTYPE), side, amp_group(T::DTYPE)]).cycles().unwrap()
}

#[test]
fn a_float_block_of_sixteen_costs_four_of_eight() {
    assert_eq!(
        block::<f32, f32, 16, false>([16, 1, 1, 1, 3, 5, 4]),
        block::<f32, f32, 8, false>([16, 1, 1, 1, 6, 10, 4])
    );
}

#[test]
fn products_and_gradients_cost_what_poplibs_charges() {
    assert_eq!(element_wise::<f16, 0>([8, 1, 1, 3, 6, 20, 15]), 10160);
    assert_eq!(element_wise::<f32, 0>([16, 4, 1, 1, 6, 6, 7]), 4359);
    assert_eq!(element_wise::<f16, 1>([8, 4, 3, 3, 8, 13, 15]), 9900);
    assert_eq!(element_wise::<f32, 1>([16, 4, 2, 1, 3, 7, 2]), 878);
    assert_eq!(element_wise::<f16, 2>([8, 3, 1, 3, 2, 16, 8]), 1074);
    assert_eq!(element_wise::<f32, 2>([16, 1, 1, 1, 4, 19, 7]), 2488);
    assert_eq!(gradient::<f16, f32, 1, false>([8, 1, 1, 2, 7, 17, 15]), 15654);
    assert_eq!(gradient::<f32, f32, 1, false>([16, 1, 1, 2, 6, 4, 4]), 1338);
    assert_eq!(block::<f16, f32, 4, false>([8, 3, 1, 3, 2, 18, 11]), 9438);
    assert_eq!(block::<f16, f32, 16, false>([8, 1, 1, 2, 9, 10, 2]), 40904);
    assert_eq!(block::<f32, f32, 8, true>([16, 4, 2, 2, 4, 15, 11]), 43342);
    assert_eq!(gradient::<f16, f32, 8, false>([8, 1, 1, 1, 2, 13, 23]), 104105);
    assert_eq!(gradient::<f32, f32, 8, true>([16, 1, 1, 2, 2, 5, 24]), 6969);
    assert_eq!(block::<f16, f16, 16, false>([8, 2, 2, 1, 8, 5, 5]), 23712);
}

#[test]
fn rearranging_and_gathering_cost_what_poplibs_charges() {
    assert_eq!(transpose::<f16>(4, 13, 48), 1680);
    assert_eq!(transpose::<f32>(16, 7, 8), 1446);
    assert_eq!(gather::<f16>(&[0; 3]).cycles(), Ok(240));
    assert_eq!(gather::<f16>(&[0; 283]).cycles(), Ok(588));
    assert_eq!(gather::<f32>(&[0; 14]).cycles(), Ok(204));
}

#[test]
fn every_strip_pays_for_its_rows_and_an_operand_out_of_reach_for_its_offsets() {
    let cycles = |batch| element_wise::<f16, 0>([8, 1, 1, 1, 2, 5, batch]);
    assert_eq!(cycles(24) - cycles(16), 6 * 2 * (16 + 3 * 5));
    assert_eq!(cycles(32_776) - cycles(32_768), 6 * 2 * (16 + 3 * 5 + 5 * 32_776 / 8));
}

#[test]
fn rearranging_costs_each_element_of_the_operand_and_of_the_partials() {
    let harness = filled(Harness::new::<ElementWise<f32, 0>>(), [16, 1, 1, 1, 1, 1, 6], 1, 1).scalar("id", WANTED[0]);
    let harness = zeros::<f32>(zeros::<f32>(zeros::<f32>(harness, "values", &[1]), "dense", &[10, 6]), "out", &[2, 6]);
    let without = harness.scalar("rearrange", false);
    let target = Target::preset("mk2").unwrap();
    let before = without.cycles().unwrap();
    let extra = 60 * target.operand_instructions + 12 * target.partial_instructions;
    assert_eq!(without.scalar("rearrange", true).cycles(), Ok(before + extra));
}
