//! The numbers that the ops give.

use crate::reference::{Case, TYPES, array, check_matmul, matmul, numbers, plugins, run, run_steps, target, targets};
use proptest::{prelude::*, sample::select};
use tilerun::{DType, Program, Step};

fn cases() -> impl Strategy<Value = Case> {
    let mostly = |usual: usize, most: usize| prop_oneof![Just(usual), usual..=most];
    // The kernel, stride, padding and dilation, and how much larger than the kernel the padded image is.
    let padding = move || prop_oneof![Just([0, 0]), [0usize..4, 0usize..4]];
    let axis = || (mostly(1, 5), mostly(1, 3), padding(), mostly(1, 3), prop_oneof![0usize..2, 0usize..20]);
    let channels = || prop_oneof![1usize..4, 1usize..24];
    let grouping = prop_oneof![3 => (mostly(1, 3), channels(), channels()), 1 => (2usize..20, Just(1), mostly(1, 2))];
    (1usize..3, grouping, [axis(), axis()], any::<[bool; 4]>(), select(&[0.6, 0.001])).prop_map(
        |(batch, (groups, ins, outs), axes, [flip, bias, relu, constant], memory)| {
            let [height, width] = axes.map(|(kernel, _, [before, after], dilation, extra)| {
                ((kernel - 1) * dilation + 1 + extra).saturating_sub(before + after).max(1)
            });
            Case {
                images: [batch, groups * ins, height, width],
                weights: [groups * outs, ins, axes[0].0, axes[1].0],
                stride: axes.map(|axis| axis.1),
                padding: [axes[0].2[0], axes[1].2[0], axes[0].2[1], axes[1].2[1]],
                dilation: axes.map(|axis| axis.3),
                groups,
                flip,
                memory,
                bias,
                relu,
                constant,
            }
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn conv2d_is_the_plain_convolution(case in cases(), target in targets(), types in select(&TYPES)) {
        case.check(&target, types);
    }

    #[test]
    fn conv1d_is_the_plain_convolution_of_one_row(case in cases(), target in targets(), types in select(&TYPES)) {
        let [batch, channels, _, length] = case.images;
        let [filters, ins, _, kernel] = case.weights;
        let images = [batch, channels, 1, length];
        let weights = [filters, ins, 1, kernel];
        let [_, left, _, right] = case.padding;
        let case = Case { images, weights, padding: [0, left, 0, right], ..case };
        let signals = numbers(&images, 1, 1);
        let weights = numbers(&weights, 2, 1);
        let ([.., outputs], expected) = case.convolve(&signals, &weights);
        let step = (Step::new("poplin.conv1d", ["a", "b"], ["y"]).option("partials", types.1))
            .option("stride", case.stride[1])
            .option("padding", vec![left, right])
            .option("dilation", case.dilation[1])
            .option("groups", case.groups)
            .option("flip_kernel", case.flip);
        let a = array(types.0, &[batch, channels, length], &signals);
        let b = array(types.0, &[filters, ins, kernel], &weights);
        let (out, _) = run_steps(&target, vec![step], &[("a", &a, false), ("b", &b, case.constant)]);
        prop_assert_eq!(out, array(types.0, &[batch, filters, outputs], &expected));
    }

    #[test]
    fn matmul_is_the_plain_product(
        sizes in prop::array::uniform3(prop_oneof![1usize..8, 1usize..100]),
        target in targets(),
        types in select(&TYPES),
    ) {
        check_matmul(&target, sizes, types);
    }
}

#[test]
fn serial_steps_give_the_same_numbers() {
    let wide = Case { memory: 0.02, ..Case::plain([1, 40, 1, 160], [200, 40, 1, 1]) };
    let deep = Case { memory: 0.02, padding: [1; 4], ..Case::plain([1, 400, 6, 6], [8, 400, 3, 3]) };
    for types in TYPES {
        for (case, tiles, serial) in [(&wide, 4, "; out channels in"), (&deep, 2, "; in channels in")] {
            let plan = &case.check(&target("mk2", tiles), types).steps[0].plan;
            assert!(plan.contains(serial), "{plan}");
        }
    }
}

#[test]
fn sums_in_two_and_three_rounds_give_the_same_numbers() {
    for (sizes, tiles, depths) in [([8, 3000, 8], 40, 16..125), ([2, 40_000, 2], 1472, 125..1473)] {
        let plan = &check_matmul(&target("mk2", tiles), sizes, TYPES[0]).steps[0].plan;
        let depth = plan.rsplit_once("in channels ").and_then(|(_, depth)| depth.split(' ').next()?.parse().ok());
        assert!(depth.is_some_and(|depth| depths.contains(&depth)), "{plan}");
    }
}

#[test]
fn an_operand_may_be_used_twice_or_come_from_an_earlier_step() {
    let shift = |by: usize| {
        let ones = (0..1600).map(|index| f32::from(index % 40 == (index / 40 + by) % 40));
        array(DType::Float, &[40, 40], &ones.collect::<Vec<_>>())
    };
    for target in [target("host", 8), target("mk2", 12)] {
        let program = Program::builder(target)
            .input("a", shift(1).outline())
            .step(Step::new("poplin.matmul", ["a", "a"], ["square"]))
            .step(Step::new("poplin.matmul", ["square", "a"], ["cube"]))
            .output("cube")
            .compile(&plugins());
        let mut session = program.unwrap().session([("a", shift(1))]).unwrap();
        session.run().unwrap();
        assert_eq!(session.output("cube").unwrap(), shift(3));
    }
}

#[test]
fn strides_past_ten_bits_are_walked() {
    let wide = Case { stride: [1, 700], dilation: [3, 1], ..Case::plain([1, 4, 5, 1500], [32, 4, 2, 1]) };
    let flipped = Case { flip: true, ..Case::plain([1, 4, 4, 600], [16, 4, 4, 1]) };
    let pointwise = Case { stride: [1, 200], ..Case::plain([1, 16, 2, 601], [16, 16, 1, 1]) };
    for (case, vertex) in [(wide, "nx1"), (flipped, "nx1"), (pointwise, "1x1")] {
        let report = case.check(&target("mk2", 1), TYPES[2]);
        assert!(report.vertices[0].name.contains(vertex), "{:?}", report.vertices);
    }
}

#[test]
fn an_empty_operand_gives_zeros_or_nothing() {
    for target in [target("host", 8), target("mk2", 8)] {
        for sizes in [[0, 3, 4], [3, 0, 4], [3, 4, 0], [0, 0, 0]] {
            check_matmul(&target, sizes, TYPES[1]);
        }
        for (images, weights) in
            [([0, 2, 3, 3], [2, 2, 1, 1]), ([1, 0, 3, 3], [2, 0, 2, 2]), ([1, 2, 0, 3], [2, 2, 1, 1])]
        {
            for bias in [false, true] {
                Case { padding: [1; 4], bias, relu: bias, ..Case::plain(images, weights) }.check(&target, TYPES[0]);
            }
        }
    }
}

#[test]
fn an_infinity_reaches_only_the_outputs_that_read_it() {
    for (filters, target) in [2, 16].into_iter().flat_map(|n| [(n, target("host", 8)), (n, target("mk2", 1))]) {
        let case = Case { padding: [1; 4], ..Case::plain([1, 3, 9, 9], [filters, 3, 3, 3]) };
        let mut images = numbers(&case.images, 1, 1);
        let weights = vec![1.0; filters * 27];
        images[81 + 4 * 9] = f32::INFINITY;
        let (shape, expected) = case.convolve(&images, &weights);
        let a = array(DType::Float, &case.images, &images);
        let b = array(DType::Float, &case.weights, &weights);
        assert_eq!(run(&target, case.step("float"), &a, &b).0, array(DType::Float, &shape, &expected));
    }
}

#[test]
fn only_half_partials_are_rounded_on_the_way() {
    // 2048 + 1 is not a half, so each of the later groups of 16 channels is lost.
    let mut row = [0f32; 48];
    [row[0], row[16], row[32]] = [2048.0, 1.0, 1.0];
    let a = array(DType::Half, &[64, 48], &row.repeat(64));
    let b = array(DType::Half, &[48, 64], &[1.0; 48 * 64]);
    for (partials, sum) in [("half", 2048.0), ("float", 2050.0)] {
        assert_eq!(run(&target("mk2", 1), matmul(partials), &a, &b).0, array(DType::Half, &[64, 64], &[sum; 64 * 64]));
    }
}

#[test]
fn host_results_do_not_depend_on_the_threads() {
    let depthwise = Case { groups: 6, padding: [1; 4], ..Case::plain([1, 6, 50, 50], [6, 1, 3, 3]) };
    let ordinary = Case { padding: [1; 4], ..Case::plain([1, 60, 13, 13], [27, 60, 3, 3]) };
    let products = [[75, 700, 70], [13, 900, 40], [203, 1000, 3], [3, 501, 1003]];
    let steps = (products.into_iter().map(|[m, k, n]| (matmul("float"), vec![m, k], vec![k, n])))
        .chain([depthwise, ordinary].map(|case| (case.step("float"), case.images.to_vec(), case.weights.to_vec())));
    for (step, a, b) in steps {
        let [a, b] = [a, b].map(|shape| array(DType::Float, &shape, &numbers(&shape, 3, 9973)));
        let [one, two, seven] = [1, 2, 7].map(|threads| {
            let mut host = target("host", 64);
            host.threads = threads;
            run(&host, step.clone(), &a, &b).0
        });
        assert!(one == two && one == seven, "{:?}", a.outline());
    }
}
