//! Every kernel, type and token against a plain product, on seeded random shapes.

use super::{
    banded::{Banding, Group},
    packed::Method,
    sliced::Slicing,
    *,
};
use crate::epilogue::{Activation, Bias, Epilogue};
use tilerun_model::{DType, Float, Isa, Pattern, Target, f16};
use tilerun_simd::{Registers, Variant};

struct Random(fastrand::Rng);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0.usize(..bound)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Small whole numbers, whose sums are exact in any order. Some are 0.0 and some -0.0.
    fn numbers<T: Float>(&mut self, count: usize) -> Vec<T> {
        (0..count).map(|_| T::from_f32(self.pick(&[-2.0, -1.0, -0.0, 0.0, 1.0, 2.0, 3.0]))).collect()
    }

    /// Rows differ widely in length, and some are empty.
    fn pattern(&mut self, grid: [usize; 2], block: usize, per_mille: usize) -> Pattern {
        let mut offsets = vec![0];
        let mut columns = Vec::new();
        for _ in 0..grid[0] {
            let per_mille = per_mille * self.below(4);
            columns.extend((0..grid[1] as u32).filter(|_| self.below(1000) < per_mille));
            offsets.push(columns.len() as u32);
        }
        Pattern::new(grid.map(|size| size * block), block, offsets, columns).unwrap()
    }

    fn any_pattern(&mut self) -> Pattern {
        let block = self.pick(&[1, 1, 1, 4, 8, 16]);
        let grid = [0; 2].map(|_| self.pick(&[3, 40, 100, 300]) / block).map(|most| self.below(most + 2));
        let per_mille = self.pick(&[0, 10, 100, 400]);
        self.pattern(grid, block, per_mille)
    }
}

/// The row and column of each value, in the pattern's order.
fn coordinates(pattern: &Pattern) -> impl Iterator<Item = [usize; 2]> {
    let block = pattern.view().block();
    (pattern.view().positions()).flat_map(move |(row, column)| {
        (0..block * block).map(move |inner| [row * block + inner / block, column * block + inner % block])
    })
}

struct Case<T> {
    pattern: Pattern,
    transposed: bool,
    values: Vec<T>,
    n: usize,
    /// Row-major.
    x: Vec<T>,
    batch_major: bool,
    /// If there is an epilogue, the elements and the strides of its bias. A ReLU follows.
    bias: Option<(Vec<T>, [usize; 2])>,
    /// Whether the values come only after packing.
    computed: bool,
}

fn transposed<T: Copy>(elements: &[T], [rows, columns]: [usize; 2]) -> Vec<T> {
    (0..elements.len()).map(|index| elements[index % rows * columns + index / rows]).collect()
}

impl<T: Float> Case<T> {
    fn new(random: &mut Random, pattern: Pattern, transposed: bool, n: usize) -> Self {
        let values = random.numbers(pattern.view().value_count());
        let mut x = random.numbers(pattern.view().shape()[usize::from(!transposed)] * n);
        if !x.is_empty() && random.pick(&[false, true]) {
            // Padding, if anything, would read the first element.
            for (place, poison) in [(0, f32::INFINITY), (random.below(x.len()), f32::NAN)] {
                x[place] = T::from_f32(poison);
            }
        }
        let m = pattern.view().shape()[usize::from(transposed)];
        let strides = random.pick(&[None, None, None, Some([1, 0]), Some([0, 1]), Some([n, 1]), Some([1, m])]);
        let bias = strides.map(|strides| (random.numbers((m + 1) * n), strides));
        Self { pattern, transposed, values, n, x, batch_major: random.pick(&[false, true]), bias, computed: false }
    }

    fn source(&self) -> Source<'_> {
        Source::new(self.pattern.view(), self.transposed)
    }

    fn plan(&self, target: &Target, registers: Registers) -> Plan {
        let survey = Survey::new(self.source());
        let dtype = T::DTYPE;
        let batch_major = self.batch_major;
        let computed_values = self.computed;
        Problem { dtype, batch_major, computed_values, registers, ..Problem::new(&survey, self.n, target) }.plan()
    }

    /// The packed operand and, if its values are computed, those.
    fn pack(&self, form: &Form) -> (Packed, Option<Vec<f32>>) {
        let values = match T::DTYPE {
            _ if self.computed => Values::Places,
            DType::Half => Values::Half(bytemuck::cast_slice(&self.values)),
            _ => Values::Float(bytemuck::cast_slice(&self.values)),
        };
        let packed = Packed::new(form, self.source(), values, |parts, work| (0..parts).rev().for_each(work));
        let arranged = self.computed.then(|| {
            let mut arranged = vec![f32::NAN; form.max_words(self.source().shape(), self.values.len())];
            for (piece, to) in arranged.chunks_mut(333).enumerate() {
                packed.arrange(&self.values, piece * 333, to);
            }
            arranged
        });
        (packed, arranged)
    }

    fn epilogue(&self, Tile { rows, columns, .. }: &Tile) -> Epilogue<'_, T> {
        let Some((elements, strides)) = &self.bias else { return Epilogue::default() };
        let elements = &elements[rows.start * strides[0] + columns.start * strides[1]..];
        Epilogue::new(Some(Bias::new(elements, [rows.len(), columns.len()], *strides)), Activation::Relu)
    }

    fn multiply(&self, variant: Variant, plan: &Plan) -> Vec<T> {
        let [m, k] = self.source().shape();
        let n = self.n;
        let (w, arranged) = &self.pack(&plan.form);
        let flipped = transposed(&self.x, [k, n]);
        let stored =
            if self.batch_major { Factor::new(&flipped, [k, n], true) } else { Factor::new(&self.x, [k, n], false) };
        let x = if !plan.is_banded() { Factor::new(&self.x, [k, n], false) } else { stored };
        let mut padded = vec![f32::NAN; k * plan.narrow_pitch.unwrap_or(0)];
        if let Some(pitch) = plan.narrow_pitch {
            for (piece, to) in padded.chunks_mut(21 * pitch).enumerate() {
                stored.copy_rows(
                    if let Variant::Native(isa) = variant { isa } else { Isa::best() },
                    piece * 21,
                    to,
                    pitch,
                );
            }
        }
        // Most results start on a cache line, so that rows of whole lines are streamed.
        let mut memory = vec![T::from_f32(77.0); m * n + 64];
        let skipped = memory.as_ptr().align_offset(64) + if k % 3 == 0 { 4 } else { 0 };
        let result = &mut memory[skipped..][..m * n];
        for (number, tile) in plan.tiles.iter().enumerate() {
            let Tile { chunks, rows, columns } = tile.clone();
            let arranged = arranged.as_deref();
            let (first, shape, stride) = if self.batch_major {
                (columns.start * m + rows.start, [columns.len(), rows.len()], m)
            } else {
                (rows.start * n + columns.start, [rows.len(), columns.len()], n)
            };
            // SAFETY: the window lies inside `result`, which is not used while the window is.
            let y = unsafe { Destination::new(result[first..].as_mut_ptr(), shape, stride, self.batch_major) };
            let y = y.streamed(number % 2 == 0).with_epilogue(self.epilogue(tile));
            let scratch = &mut vec![f32::NAN; w.scratch_len(chunks.clone())];
            let prefetch = plan.prefetch;
            match plan.narrow_pitch {
                Some(pitch) => variant.run(MultiplyNarrow { w, arranged, chunks, x: &padded, pitch, y, scratch }),
                None => variant.run(Multiply { w, arranged, chunks, x, left: columns.start, prefetch, y, scratch }),
            }
        }
        assert!(memory[..skipped].iter().chain(&memory[skipped + m * n..]).all(|spare| spare.to_f32() == 77.0));
        let result = &memory[skipped..][..m * n];
        if self.batch_major { transposed(result, [n, m]) } else { result.to_vec() }
    }

    fn check(&self, variant: Variant, plan: &Plan) {
        let mut expected = vec![0.0; self.source().shape()[0] * self.n];
        for ([row, column], value) in coordinates(&self.pattern).zip(&self.values) {
            let (row, column) = if self.transposed { (column, row) } else { (row, column) };
            for inner in 0..self.n {
                expected[row * self.n + inner] += value.to_f32() * self.x[column * self.n + inner].to_f32();
            }
        }
        if let Some((bias, strides)) = &self.bias {
            for (place, sum) in expected.iter_mut().enumerate() {
                *sum += bias[place / self.n * strides[0] + place % self.n * strides[1]].to_f32();
                *sum = if *sum < 0.0 { 0.0 } else { *sum };
            }
        }
        for (place, (found, expected)) in self.multiply(variant, plan).into_iter().zip(expected).enumerate() {
            let found = found.to_f32();
            let expected = T::from_f32(expected).to_f32();
            let same = found == expected || found.is_nan() && expected.is_nan();
            assert!(same, "{variant:?}, {plan:?}, n = {}: element {place} is {found}, not {expected}", self.n);
        }
    }
}

/// Checks the methods that `choose` picks for some registers, block and width, with any chunks and tiles.
fn check_methods(widths: &[usize], choose: fn(&mut Random, Registers, usize, usize) -> Method) {
    fn check<T: Float>(variant: Variant, widths: &[usize], choose: fn(&mut Random, Registers, usize, usize) -> Method) {
        let mut random = Random(fastrand::Rng::with_seed(1));
        let registers = variant.registers();
        for _ in 0..150 {
            let pattern = random.any_pattern();
            let transposed = random.pick(&[false, true]);
            let n = random.pick(widths);
            let method = choose(&mut random, registers, pattern.view().block(), n);
            let narrow_pitch = matches!(method, Method::Sliced(_) | Method::Masked).then_some(n.next_power_of_two());
            let can_copy = if variant == Variant::Wide { Registers::of(Isa::best()) } else { registers };
            if narrow_pitch.is_some_and(|pitch| pitch > can_copy.lanes) {
                continue;
            }
            let has_windows = matches!(method, Method::Sliced(Slicing { window_cost: Some(_), .. }));
            let computed = !has_windows && method != Method::Masked && random.below(4) == 0;
            let case = Case::<T> { computed, ..Case::new(&mut random, pattern, transposed, n) };
            let rows = case.source().shape()[0];
            let form = Form { method, cuts: (0..rows).step_by(random.pick(&[16, 48, 1024])).chain([rows]).collect() };
            let width = if matches!(method, Method::Banded(_)) { random.pick(&[16, 48, 1024]) } else { n };
            let tiles = plan::tiles(&form, random.pick(&[1, 2, 99]), n, width);
            let prefetch = random.pick(&[false, true]);
            case.check(variant, &Plan { form, tiles, narrow_pitch, prefetch, cycles: 0.0 });
        }
    }
    for variant in Variant::all() {
        check::<f32>(variant, widths, choose);
        check::<f16>(variant, widths, choose);
    }
}

const WIDTHS: &[usize] = &[2, 3, 7, 8, 13, 16, 24, 32, 37, 48, 56, 64, 65, 80, 96, 112, 128, 131];

#[test]
fn the_banded_kernel_matches_a_plain_product() {
    check_methods(WIDTHS, |random, registers, block, _| {
        let group = if block > 1 { Group::Block } else { random.pick(&[Group::Two, Group::Four]) };
        let strip = (group.max_vectors(registers.count) - random.below(2)) * registers.lanes;
        Method::Banded(Banding { group, strip, band: random.pick(&[2, 7, 50, 400]) })
    });
}

#[test]
fn the_direct_kernel_matches_a_plain_product() {
    check_methods(WIDTHS, |_, _, _, _| Method::Direct);
}

#[test]
fn the_sliced_kernel_matches_a_plain_product() {
    check_methods(&[1, 1, 1, 1, 1, 2, 3, 4, 5, 8], |random, registers, block, n| {
        let in_blocks = n == 1 && block > 1 && random.pick(&[false, true]);
        let window_cost = random.pick(&[None, Some(1), Some(40)]).filter(|_| n == 1 && !in_blocks);
        Method::Sliced(Slicing { lanes: registers.lanes, one_column: n == 1, in_blocks, window_cost })
    });
}

#[test]
fn the_masked_kernel_matches_a_plain_product() {
    check_methods(&[1], |_, _, _, _| Method::Masked);
}

fn host(threads: usize, l1_bytes: usize) -> Target {
    let mut target = Target::preset("host").unwrap();
    target.threads = threads;
    target.l1_bytes = l1_bytes;
    target.l2_bytes = 16 * l1_bytes;
    target.l3_bytes = 1 << 25;
    target
}

#[test]
fn plans_are_right_for_any_caches_and_beyond_sixteen_bit_columns() {
    let mut random = Random(fastrand::Rng::with_seed(2));
    for variant in Variant::all() {
        let mut patterns: Vec<_> = (0..40).map(|_| (random.any_pattern(), random.pick(WIDTHS))).collect();
        patterns.extend([1, 4, 21].map(|n| (random.pattern([20, 70_001], 1, 100), n)));
        patterns.push((random.pattern([20, 40_001], 1, 1), 4));
        patterns.push((random.pattern([3, 17_001], 4, 10), 1));
        for (pattern, n) in patterns {
            let case = Case::<f32>::new(&mut random, pattern, false, n);
            let target = host(random.pick(&[1, 2, 64]), random.pick(&[1024, 32_768, 1 << 30]));
            let plan = case.plan(&target, variant.registers());
            // Narrow rows are padded by a native token, whose vectors may be shorter than the wide one's.
            if plan.narrow_pitch.is_none_or(|pitch| pitch <= Registers::of(Isa::best()).lanes) {
                case.check(variant, &plan);
            }
        }
    }
}

#[test]
fn threads_change_the_plan_but_no_bit_of_the_result() {
    let mut random = Random(fastrand::Rng::with_seed(3));
    for variant in Variant::all() {
        for (block, per_mille, n) in [(1, 200, 1), (4, 200, 1), (1, 200, 40), (1, 8, 40), (1, 3, 4), (8, 100, 19)] {
            let pattern = random.pattern([400 / block; 2], block, per_mille);
            let mut case = Case::<f32>::new(&mut random, pattern, false, n);
            case.x.fill_with(|| random.below(1 << 20) as f32 / 3.0);
            let plans = [1, 3, 64].map(|threads| case.plan(&host(threads, 4096), variant.registers()));
            assert!(plans[0].tiles != plans[2].tiles || per_mille == 3);
            let [one, few, many] = plans.map(|plan| case.multiply(variant, &plan));
            assert!(one == few && one == many, "{variant:?}, block {block}, n = {n}");
        }
    }
}

#[test]
fn weights_are_packed_and_graphs_are_read_in_place() {
    let mut random = Random(fastrand::Rng::with_seed(4));
    let weights = random.pattern([500, 500], 1, 100);
    let nodes = 50_000;
    let neighbours = (0..2 * nodes).map(|edge| (edge % 2 * nodes / 2 + random.below(nodes / 2)) as u32).collect();
    let graph = Pattern::new([nodes; 2], 1, (0..=nodes as u32).map(|node| 2 * node).collect(), neighbours).unwrap();
    let [weights, graph] = [weights, graph]
        .map(|pattern| Case::<f32> { batch_major: false, ..Case::new(&mut random, pattern, false, 64) });
    for registers in Variant::all().map(Variant::registers) {
        assert!(matches!(weights.plan(&host(2, 32_768), registers).form.method, Method::Banded(_)));
        let plan = graph.plan(&host(2, 32_768), registers);
        assert!(plan.form.method == Method::Direct && plan.prefetch);
    }
}

#[test]
fn a_long_product_has_short_tiles_on_one_thread() {
    let pattern = Random(fastrand::Rng::with_seed(6)).pattern([1500, 1100], 1, 100);
    let survey = Survey::new(Source::new(pattern.view(), false));
    let plan = Problem::new(&survey, 1 << 22, &host(1, 32_768)).plan();
    assert!(plan.cycles > 1e10 && plan.cycles / (plan.tiles.len() as f64) < 2e8, "{plan}");
}

#[test]
fn all_widths_share_a_few_forms_and_have_few_tiles() {
    let mut random = Random(fastrand::Rng::with_seed(6));
    for (per_mille, threads) in [(2, 2), (20, 1), (100, 2), (100, 64)] {
        let pattern = random.pattern([1500, 1100], 1, per_mille);
        let target = host(threads, 32_768);
        let survey = Survey::new(Source::new(pattern.view(), false));
        let mut forms = Vec::new();
        for (width, batch_major) in (1..300).chain([1 << 20]).flat_map(|width| [(width, false), (width, true)]) {
            let plan = Problem { batch_major, ..Problem::new(&survey, width, &target) }.plan();
            assert!(
                width >= 300 || plan.tiles.len() <= 8 * threads,
                "{plan}, for {width} columns on {threads} threads"
            );
            if !forms.contains(&plan.form) {
                forms.push(plan.form);
            }
        }
        assert!(forms.len() <= 5, "{forms:?}");
    }
}

#[test]
fn the_estimate_grows_with_the_values_and_the_width() {
    let mut random = Random(fastrand::Rng::with_seed(7));
    let target = host(8, 32_768);
    let [light, heavy] = [20, 200].map(|per_mille| random.pattern([512, 512], 1, per_mille));
    let times = [(&light, 1), (&light, 128), (&heavy, 128), (&heavy, 512)]
        .map(|(pattern, width)| seconds(&target, pattern.view(), width));
    assert!(times[0] > 0.0 && times.is_sorted_by(|a, b| 2.0 * a < *b), "{times:?}");
}

#[test]
fn sampled_dot_products_match_plain_ones() {
    fn check<T: Float>(variant: Variant, random: &mut Random) {
        let pattern = random.any_pattern();
        let mut positions = Positions::default();
        positions.copy_from(pattern.view());
        let depth = variant.registers().lanes * random.pick(&[1, 3]);
        let area = pattern.view().block().pow(2);
        let [left, right] = &pattern.view().shape().map(|size| random.numbers::<T>(size * depth));
        let dot = |[row, column]: [usize; 2]| {
            (0..depth).map(|at| left[row * depth + at].to_f32() * right[column * depth + at].to_f32()).sum()
        };
        let mut expected: Vec<T> = coordinates(&pattern).map(dot).map(T::from_f32).collect();
        expected.resize(expected.len() + 40 * area, T::default());

        let mut found = vec![T::from_f32(77.0); expected.len()];
        let blocks = random.pick(&[7, 1000]);
        let band = random.pick(&[1, 9, 1000]);
        for (piece, values) in found.chunks_mut(blocks * area).enumerate() {
            variant.run(Sample { positions: &positions, first: piece * blocks, left, right, depth, band, values });
        }
        assert!(found == expected, "{variant:?}, {:?}", pattern.view().shape());
    }
    let mut random = Random(fastrand::Rng::with_seed(5));
    for variant in Variant::all() {
        for _ in 0..40 {
            check::<f32>(variant, &mut random);
            check::<f16>(variant, &mut random);
        }
    }
}
