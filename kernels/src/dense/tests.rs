//! The ops' tests compare the kernels with plain references, but reach only this CPU's vector widths. These reach all.

use super::{
    packing::LeftBlocks,
    planes::{Band, Convolve},
    register_block::panel_width,
    strategy::Multiply,
    *,
};
use crate::epilogue::{Activation, Bias, Epilogue};
use crate::matrix::{Matrix, MatrixMut};
use tilerun_model::{Isa, Target};
use tilerun_simd::Variant;

const ROWS: usize = 7;
const CHANNELS: usize = 19;

/// Whole numbers, whose sums are exact in any order.
fn numbers(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index * index % 11) as f32 - 5.0).collect()
}

/// A host whose cache is so small that every product has several blocks.
fn target() -> Target {
    let mut target = Target::preset("host").unwrap();
    target.l1_bytes = 1024;
    target
}

/// relu(left · right + a number for each row)
fn plain_product(left: Matrix<f32>, right: Matrix<f32>) -> Vec<f32> {
    let [depth, columns] = right.shape();
    let bias = numbers(ROWS);
    let dot = |row, column| (0..depth).map(|index| left.get(row, index) * right.get(index, column)).sum::<f32>();
    (0..ROWS * columns).map(|at| (dot(at / columns, at % columns) + bias[at / columns]).max(0.0)).collect()
}

fn multiply(variant: Variant, strategy: Strategy, left: Left<f32>, right: Right<f32>, columns: usize) -> Vec<f32> {
    let mut sums = vec![f32::NAN; ROWS * columns];
    let bias = numbers(ROWS);
    let epilogue = Epilogue::new(Some(Bias::new(&bias, [ROWS, columns], [1, 0])), Activation::Relu);
    let product = DenseProduct { left, right, epilogue, out: MatrixMut::row_major(&mut sums, [ROWS, columns]) };
    variant.run(Multiply { strategy, target: &target(), product, scratch: &mut vec![f32::NAN; 1 << 13] });
    sums
}

#[test]
fn every_strategy_multiplies_every_form_that_it_takes() {
    const DEPTH: usize = 45;
    let weights = numbers(ROWS * DEPTH);
    let left = Matrix::row_major(&weights, [DEPTH, ROWS]).transposed();
    let form = LeftBlocks::new(&target(), DEPTH);
    let block_depth = form.block_depth;
    let block_len = ROWS * form.block_depth;
    let mut blocks = vec![0.0; form.count * block_len];
    blocks.chunks_mut(block_len).enumerate().for_each(|(index, to)| form.pack(Isa::best(), left, index, to));
    let packed_left = Left::Packed { blocks: Matrix::row_major(&blocks, [form.count, block_len]), block_depth };

    for (columns, variant) in (1..130usize).step_by(3).flat_map(|columns| Variant::all().map(move |v| (columns, v))) {
        let inputs = numbers(DEPTH * columns);
        let registers = variant.registers();
        let by_columns = Matrix::row_major(&inputs, [columns, DEPTH]).transposed();
        for right in [Matrix::row_major(&inputs, [DEPTH, columns]), by_columns] {
            let width = panel_width(registers.lanes, registers.count);
            let count = columns.div_ceil(width);
            let mut panels = vec![0.0; count * DEPTH * width];
            for (row, column) in (0..DEPTH).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                panels[(column / width * DEPTH + row) * width + column % width] = right.get(row, column);
            }
            let panels = Matrix::row_major(&panels, [count, DEPTH * width]);

            let cases = [
                (true, Strategy::Panels, Left::Plain(left), Right::Plain(right)),
                (true, Strategy::Panels, packed_left, Right::Packed { panels, depth: DEPTH }),
                (columns <= Strategy::DOT_COLUMNS, Strategy::Dots, packed_left, Right::Plain(right)),
                (right.has_contiguous_rows(), Strategy::Streams, Left::Plain(left), Right::Plain(right)),
                (right.has_contiguous_rows(), Strategy::Streams, packed_left, Right::Plain(right)),
            ];
            let expected = plain_product(left, right);
            for (_, strategy, left, right) in cases.into_iter().filter(|&(takes, ..)| takes) {
                assert_eq!(multiply(variant, strategy, left, right, columns), expected, "{strategy}, {variant:?}");
            }
        }
    }
}

#[test]
fn every_kernel_convolves_at_every_vector_width() {
    let sliding = |size, stride| Axis { kernel: 3, stride, padding: [1, 2], ..Axis::pointwise(size) };
    let depth = CHANNELS * 9;
    let bias = numbers(ROWS);
    let weights = &numbers(ROWS * depth);
    let left = Matrix::row_major(weights, [ROWS, depth]);
    for (width, stride) in (1..70).step_by(3).flat_map(|width| [(width, 1), (width, 2)]) {
        let axes = &[sliding(2, stride), sliding(width, stride)];
        let image = &numbers(CHANNELS * 2 * width);
        let columns = axes[0].outputs() * axes[1].outputs();
        let patches = Patches { image, axes, first: 0 };
        let mut by_columns = vec![0.0; depth * columns];
        patches.copy_columns(&mut by_columns);
        let expected = plain_product(left, Matrix::row_major(&by_columns, [columns, depth]).transposed());

        let mut unfolded = vec![f32::NAN; depth * columns];
        let out = MatrixMut::row_major(&mut unfolded, [depth, columns]);
        unfold::unfold(Isa::best(), patches, 0, out, &mut vec![f32::NAN; unfold::SCRATCH_LEN]);
        assert_eq!(plain_product(left, Matrix::row_major(&unfolded, [depth, columns])), expected, "{axes:?}");

        for variant in Variant::all() {
            let sums = multiply(variant, Strategy::Panels, Left::Plain(left), Right::Patches(patches), columns);
            assert_eq!(sums, expected, "{variant:?}, {axes:?}");

            let mut sums = vec![f32::NAN; ROWS * columns];
            let activation = Activation::Relu;
            let out = MatrixMut::row_major(&mut sums, [ROWS, columns]);
            let band = Band { axes, image, channels: CHANNELS, weights, bias: Some(&bias), activation, top: 0, out };
            let scratch = &mut vec![f32::NAN; planes::scratch_len(axes, CHANNELS, axes[0].outputs())];
            variant.run(Convolve { band, scratch });
            assert_eq!(sums, expected, "{variant:?}, {axes:?}");
        }
    }
}

#[test]
fn an_estimate_grows_with_every_size() {
    let target = &Target::preset("host").unwrap();
    let least = seconds(target, [256, 256, 64]);
    assert!(
        [[512, 256, 64], [256, 512, 64], [256, 256, 128]].iter().all(|&sizes| seconds(target, sizes) > 1.5 * least)
    );
    assert!(seconds(target, [256, 256, 1]) < least / 4.0 && seconds(target, [0, 0, 0]) == 0.0);
}
