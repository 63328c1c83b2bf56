//! Matmul on batches, views and constants, with a bias and an activation.

use crate::reference::{TYPES, array, indices, numbers, run_steps, target, targets};
use proptest::{prelude::*, sample::select};
use tilerun::{DType, Step};

/// How an operand of four axes reaches the matmul.
#[derive(Debug, Clone)]
struct Source {
    /// The axes on which it has one entry, and is broadcast.
    repeats: [bool; 4],
    /// Its axes in the order in which they are stored.
    order: Vec<usize>,
    /// Whether it is stored with a spare entry before those of its last stored axis.
    is_slice: bool,
    is_constant: bool,
}

fn sources(may_repeat: [bool; 4]) -> impl Strategy<Value = Source> {
    let order = prop_oneof![Just(vec![0, 1, 2, 3]), Just(vec![0, 1, 3, 2]), Just(vec![0, 1, 2, 3]).prop_shuffle()];
    (any::<[bool; 4]>(), order, prop::bool::weighted(0.2), any::<bool>()).prop_map(
        move |(repeats, order, is_slice, is_constant)| Source {
            repeats: std::array::from_fn(|axis| repeats[axis] && may_repeat[axis]),
            order,
            is_slice,
            is_constant,
        },
    )
}

/// The numbers of a source, and the steps that make its view.
struct Stored {
    source: Source,
    shape: [usize; 4],
    numbers: Vec<f32>,
}

impl Stored {
    fn new(source: Source, full: [usize; 4], seed: u64) -> Self {
        let own = |axis: usize| if source.repeats[axis] { 1 } else { full[axis] };
        let mut shape: [usize; 4] = std::array::from_fn(|place| own(source.order[place]));
        shape[3] += usize::from(source.is_slice);
        Self { numbers: numbers(&shape, seed, 1), shape, source }
    }

    fn at(&self, index: [usize; 4]) -> f32 {
        let own = |axis: usize| if self.source.repeats[axis] { 0 } else { index[axis] };
        let flat = self.source.order.iter().zip(self.shape).fold(0, |flat, (&axis, size)| flat * size + own(axis));
        self.numbers[flat + usize::from(self.source.is_slice)]
    }

    fn steps(&self, name: &str) -> Vec<Step> {
        let spare = usize::from(self.source.is_slice);
        let [outer @ .., last] = self.shape;
        let slice = (Step::new("popops.slice", [name], [name]).option("starts", vec![0, 0, 0, spare]))
            .option("sizes", [&outer[..], &[last - spare]].concat());
        let axes: Vec<_> = (0..4).filter_map(|axis| self.source.order.iter().position(|&own| own == axis)).collect();
        vec![slice, Step::new("popops.permute", [name], [name]).option("axes", axes)]
    }
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn any_views_of_batches_give_the_plain_products(
        batch in [1usize..4, 1usize..4],
        [m, k, n] in prop::array::uniform3(prop_oneof![1usize..3, 1usize..8, 1usize..80]),
        [a, b] in [sources([true, true, false, false]), sources([true, true, false, false])],
        bias in prop::option::of(sources([true; 4])),
        relu: bool,
        target in targets(),
        (dtype, partials) in select(&TYPES),
    ) {
        let [outer, inner] = [0, 1].map(|axis| if a.repeats[axis] && b.repeats[axis] { 1 } else { batch[axis] });
        let a = Stored::new(a, [outer, inner, m, k], 1);
        let b = Stored::new(b, [outer, inner, k, n], 2);
        let shape = [outer, inner, m, n];
        let bias = bias.map(|bias| Stored::new(bias, shape, 3));
        let output = |index @ [outer, inner, row, column]: [usize; 4]| {
            let term = |at: usize| a.at([outer, inner, row, at]) * b.at([outer, inner, at, column]);
            let sum = (0..k).map(term).fold(0.0, |sum, term| sum + term) + bias.as_ref().map_or(0.0, |bias| bias.at(index));
            if relu { sum.max(0.0) } else { sum }
        };
        let expected = array(dtype, &shape, &indices(shape).map(output).collect::<Vec<_>>());

        let operands: Vec<_> = ["a", "b", "bias"].into_iter().zip([&a, &b].into_iter().chain(&bias)).collect();
        let mut steps: Vec<_> = operands.iter().flat_map(|(name, stored)| stored.steps(name)).collect();
        let matmul = Step::new("poplin.matmul", operands.iter().map(|&(name, _)| name), ["y"]);
        steps.push(matmul.option("partials", partials).option("activation", if relu { "relu" } else { "none" }));
        let arrays: Vec<_> = operands.iter().map(|(_, stored)| array(dtype, &stored.shape, &stored.numbers)).collect();
        let given = operands.iter().zip(&arrays).map(|((name, stored), array)| (*name, array, stored.source.is_constant));
        prop_assert_eq!(run_steps(&target, steps, &given.collect::<Vec<_>>()).0, expected);
    }
}

#[test]
fn batches_of_different_ranks_broadcast_on_alternate_axes() {
    let a_shape = [2, 1, 2, 1, 3, 4];
    let b_shape = [3, 1, 2, 4, 5];
    let shape = [2, 3, 2, 2, 3, 5];
    let a = numbers(&a_shape, 1, 1);
    let b = numbers(&b_shape, 2, 1);
    let output = |[w, x, y, z, row, column]: [usize; 6]| {
        (0..4).fold(0.0, |sum, at| sum + a[((w * 2 + y) * 3 + row) * 4 + at] * b[((x * 2 + z) * 4 + at) * 5 + column])
    };
    let expected = array(DType::Float, &shape, &indices(shape).map(output).collect::<Vec<_>>());
    let a = array(DType::Float, &a_shape, &a);
    let b = array(DType::Float, &b_shape, &b);
    for target in [target("host", 8), target("mk2", 8)] {
        let step = Step::new("poplin.matmul", ["a", "b"], ["y"]);
        assert_eq!(run_steps(&target, vec![step], &[("a", &a, false), ("b", &b, true)]).0, expected);
    }
}

#[test]
fn a_fused_gelu_is_the_op_of_that_name() {
    for [m, k, n] in [[13, 40, 70], [50, 40, 1], [1, 40, 300]] {
        let [a, b, bias] = [&[m, k][..], &[k, n], &[n]].map(|shape| array(DType::Float, shape, &numbers(shape, 5, 8)));
        let arrays = [("a", &a, false), ("b", &b, false), ("bias", &bias, true)];
        let matmul = || Step::new("poplin.matmul", ["a", "b", "bias"], ["y"]);
        for target in [target("host", 8), target("bow", 8)] {
            let (fused, _) = run_steps(&target, vec![matmul().option("activation", "gelu")], &arrays);
            let (apart, _) = run_steps(&target, vec![matmul(), Step::new("popops.gelu", ["y"], ["y"])], &arrays);
            let [fused, apart] = [&fused, &apart].map(|result| result.values().as_slice::<f32>().unwrap());
            assert!(fused.iter().zip(apart).all(|(fused, apart)| (fused - apart).abs() <= 4e-7 * apart.abs().max(1.0)));
        }
    }
}
