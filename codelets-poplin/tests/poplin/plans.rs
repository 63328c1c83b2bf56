//! Convolutions that call for a particular vertex or transform get it, and the right numbers.

use crate::reference::{Case, TYPES, array, numbers, run_steps, target};
use tilerun::{DType, Report, Step};

fn ran(report: &Report, family: &str) -> bool {
    report.vertices.iter().any(|vertex| vertex.name.contains(family))
}

#[test]
fn a_depthwise_convolution_has_its_own_vertices() {
    let plain = Case { groups: 40, padding: [1; 4], bias: true, ..Case::plain([1, 40, 14, 30], [40, 1, 3, 4]) };
    let strided = Case { stride: [1, 2], ..plain.clone() };
    let dilated = Case { dilation: [2, 2], ..plain.clone() };
    let in_fours = Case { weights: [40, 4, 3, 4], groups: 10, ..plain.clone() };
    assert!(ran(&plain.check(&target("bow", 4), TYPES[0]), "Bundles"));
    for (case, on_a_chip) in [(plain, "1x4SLIC"), (strided, "1x4SLIC"), (dilated, "Bundles")] {
        for (preset, family) in [("host", "HostConvDepthwise"), ("mk1", on_a_chip), ("bow", on_a_chip)] {
            for types in &TYPES[1..] {
                let report = case.check(&target(preset, 4), *types);
                assert!(ran(&report, family), "{family}: {}", report.steps[0].plan);
            }
        }
    }
    assert!(ran(&in_fours.check(&target("bow", 4), TYPES[1]), "1x4SLIC"));
}

#[test]
fn a_depthwise_weight_gradient_is_regrouped_for_the_vertical_mac() {
    let gradient = Case { groups: 16, padding: [1; 4], ..Case::plain([1, 32, 20, 20], [16, 2, 20, 20]) };
    let report = gradient.check(&target("bow", 4), TYPES[1]);
    assert!(ran(&report, "VerticalMac") && ran(&report, "Unfold"), "{}", report.steps[0].plan);
}

#[test]
fn kernels_are_folded_or_swapped_to_fill_the_amp() {
    let cases = [
        (Case::plain([24, 1, 6, 30], [32, 1, 2, 30]), "folded"),
        (Case { padding: [2, 1, 0, 3], ..Case::plain([2, 1, 24, 24], [32, 1, 5, 5]) }, "folded"),
        (Case { stride: [2, 3], dilation: [2, 1], ..Case::plain([2, 2, 30, 40], [96, 2, 5, 7]) }, "folded"),
        (Case { padding: [1, 29, 2, 29], ..Case::plain([32, 16, 3, 1], [1, 16, 2, 30]) }, "swapped"),
    ];
    for (case, transform) in cases {
        for (flip, tiles, types) in [(false, 1, TYPES[0]), (true, 3, TYPES[1]), (false, 7, TYPES[1])] {
            let plan = &Case { flip, ..case.clone() }.check(&target("mk2", tiles), types).steps[0].plan;
            assert!(plan.contains(transform), "{case:?}: {plan}");
        }
    }
}

#[test]
fn a_swapped_plan_is_not_credited_with_the_padding_that_it_skips() {
    let transposed = Case { padding: [3; 4], flip: true, ..Case::plain([32, 16, 1, 1], [16, 16, 4, 4]) };
    let step = &transposed.check(&target("bow", 1), TYPES[0]).steps[0];
    assert!(step.plan.contains("swapped"), "{}", step.plan);
    assert_eq!(step.flops, 2.0 * (32 * 16 * 16 * 4 * 4) as f64);
}

#[test]
fn a_computed_matrix_is_transposed_only_if_its_summed_axis_is_not_innermost() {
    let [x, w] = [1, 2].map(|seed| array(DType::Float, &[64, 64], &numbers(&[64, 64], seed, 1)));
    let product = |operands: [&str; 2], preset| {
        let steps = vec![Step::new("popops.relu", ["x"], ["h"]), Step::new("poplin.matmul", operands, ["y"])];
        run_steps(&target(preset, 16), steps, &[("x", &x, false), ("w", &w, false)])
    };
    for (operands, is_transposed) in [(["h", "w"], false), (["w", "h"], true)] {
        let (y, report) = product(operands, "bow");
        assert_eq!((y, ran(&report, "Unfold")), (product(operands, "host").0, is_transposed));
    }
}
