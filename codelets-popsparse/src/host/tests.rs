//! Every kernel, type and token against a plain product, on seeded random shapes.

use super::{
    banded::{self, Group},
    cost::{Method, Plan, Problem},
    dense::{Operand, Window},
    direct,
    encoding::Weights,
    sampled::{Positions, Sample},
    source::{Source, Values},
    vector,
};
use tilerun_sdk::{
    DType, Float, Pattern, Target, f16,
    simd::{Registers, Variant},
};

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
        let (mut offsets, mut columns) = (vec![0], Vec::new());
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
}

fn transposed<T: Copy>(elements: &[T], [rows, columns]: [usize; 2]) -> Vec<T> {
    (0..elements.len()).map(|index| elements[index % rows * columns + index / rows]).collect()
}

impl<T: Float> Case<T> {
    fn new(random: &mut Random, pattern: Pattern, transposed: bool, n: usize) -> Self {
        let values = random.numbers(pattern.view().value_count());
        let mut x = random.numbers(pattern.view().shape()[usize::from(!transposed)] * n);
        if !x.is_empty() {
            // Padding, if anything, would read the first element.
            for (place, poison) in [(0, f32::INFINITY), (random.below(x.len()), f32::NAN)] {
                x[place] = T::from_f32(poison);
            }
        }
        Self { pattern, transposed, values, n, x, batch_major: random.pick(&[false, true]) }
    }

    fn source(&self) -> Source<'_> {
        Source { pattern: self.pattern.view(), transposed: self.transposed }
    }

    fn plan(&self, target: &Target, registers: Registers) -> Plan {
        let Self { n, batch_major, .. } = *self;
        let (source, values, element_bytes) = (self.source(), self.values.len(), size_of::<T>());
        Problem { source, values, n, element_bytes, batch_major, target, registers }.plan()
    }

    fn multiply(&self, variant: Variant, plan: &Plan, weights: &mut Weights) -> Vec<T> {
        let ([m, k], n) = (self.source().shape(), self.n);
        let values = match T::DTYPE {
            DType::Half => Values::Half(bytemuck::cast_slice(&self.values)),
            _ => Values::Float(bytemuck::cast_slice(&self.values)),
        };
        weights.encode(plan, self.source(), values).unwrap();
        assert!(weights.words().len() <= plan.max_words([m, k], self.values.len()));
        let values = bytemuck::cast_slice(weights.words());

        let flipped = transposed(&self.x, [k, n]);
        let (strip, x, scratch_len) = match plan.method {
            Method::Banded(layout) if self.batch_major => {
                (layout.strip, Operand::new(&flipped, [k, n], true), layout.scratch_len(m))
            }
            Method::Banded(layout) => (layout.strip, Operand::new(&self.x, [k, n], false), layout.scratch_len(m)),
            _ => (n, Operand::new(&self.x, [k, n], false), direct::SCRATCH_LEN),
        };
        // Starts on a cache line, so that rows of whole lines are streamed.
        let mut memory = vec![T::from_f32(77.0); m * n + 32];
        let skipped = memory.as_ptr().align_offset(64);
        let result = &mut memory[skipped..][..m * n];
        for (chunk, ends) in plan.cuts.windows(2).enumerate().filter(|_| m > 0) {
            for left in (0..n).step_by(strip) {
                let (top, rows, width) = (ends[0], ends[1] - ends[0], strip.min(n - left));
                let (first, stored, stride) = if self.batch_major {
                    (left * m + top, [width, rows], m)
                } else {
                    (top * n + left, [rows, width], n)
                };
                // SAFETY: the window lies inside `result`, which is not used while the window is.
                let mut y = unsafe { Window::new(result[first..].as_mut_ptr(), stored, stride, self.batch_major) };
                y.streamed = chunk % 2 == 0;
                let scratch = &mut vec![f32::NAN; scratch_len];
                match plan.method {
                    Method::Banded(_) => {
                        variant.run(banded::Multiply { w: &weights.banded, values, chunk, x, left, y, scratch });
                    }
                    Method::Direct { prefetch } => {
                        variant.run(direct::Multiply { w: &weights.direct, values, top, x, prefetch, y, scratch });
                    }
                    Method::Vector(_) => {
                        let y = &mut result[top..top + rows];
                        variant.run(vector::Multiply { w: &weights.sliced, values, chunk, x: &self.x, y });
                    }
                }
            }
        }
        assert!(memory[..skipped].iter().chain(&memory[skipped + m * n..]).all(|spare| spare.to_f32() == 77.0));
        let result = &memory[skipped..][..m * n];
        if self.batch_major { transposed(result, [n, m]) } else { result.to_vec() }
    }

    fn check(&self, variant: Variant, plan: &Plan, weights: &mut Weights) {
        let mut expected = vec![0.0; self.source().shape()[0] * self.n];
        for ([row, column], value) in coordinates(&self.pattern).zip(&self.values) {
            let (row, column) = if self.transposed { (column, row) } else { (row, column) };
            for inner in 0..self.n {
                expected[row * self.n + inner] += value.to_f32() * self.x[column * self.n + inner].to_f32();
            }
        }
        for (place, (found, expected)) in self.multiply(variant, plan, weights).into_iter().zip(expected).enumerate() {
            let (found, expected) = (found.to_f32(), T::from_f32(expected).to_f32());
            let same = found == expected || found.is_nan() && expected.is_nan();
            assert!(same, "{variant:?}, {plan:?}, n = {}: element {place} is {found}, not {expected}", self.n);
        }
    }
}

/// Checks the methods that `choose` picks for some registers and block, reusing one encoding throughout.
fn check_methods(widths: &[usize], choose: fn(&mut Random, Registers, usize) -> Method) {
    fn check<T: Float>(variant: Variant, widths: &[usize], choose: fn(&mut Random, Registers, usize) -> Method) {
        let (mut random, mut weights) = (Random(fastrand::Rng::with_seed(1)), Weights::default());
        for _ in 0..150 {
            let (pattern, transposed, n) = (random.any_pattern(), random.pick(&[false, true]), random.pick(widths));
            let method = choose(&mut random, variant.registers(), pattern.view().block());
            let case = Case::<T>::new(&mut random, pattern, transposed, n);
            let rows = case.source().shape()[0];
            let cuts = (0..rows.max(1)).step_by(random.pick(&[16, 48, 1024])).chain([rows]).collect();
            case.check(variant, &Plan { method, cuts }, &mut weights);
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
    check_methods(WIDTHS, |random, registers, block| {
        let group = if block > 1 { Group::Block } else { random.pick(&[Group::Two, Group::Four]) };
        let strip = (group.max_vectors(registers.count) - random.below(2)) * registers.lanes;
        Method::Banded(banded::Layout { group, strip, band: random.pick(&[2, 7, 50, 400]) })
    });
}

#[test]
fn the_direct_kernel_matches_a_plain_product() {
    check_methods(WIDTHS, |random, _, _| Method::Direct { prefetch: random.pick(&[false, true]) });
}

#[test]
fn the_vector_kernel_matches_a_plain_product() {
    check_methods(&[1], |random, registers, block| {
        Method::Vector(vector::Layout { lanes: registers.lanes, runs: block > 1 && random.pick(&[false, true]) })
    });
}

fn host(threads: usize, l1_bytes: usize) -> Target {
    let mut target = Target::preset("host").unwrap();
    (target.threads, target.l1_bytes, target.l2_bytes, target.l3_bytes) = (threads, l1_bytes, 16 * l1_bytes, 1 << 25);
    target
}

#[test]
fn plans_are_right_for_any_caches_and_beyond_sixteen_bit_columns() {
    let (mut random, mut weights) = (Random(fastrand::Rng::with_seed(2)), Weights::default());
    for variant in Variant::all() {
        let mut patterns: Vec<_> = (0..40).map(|_| (random.any_pattern(), random.pick(WIDTHS))).collect();
        patterns.extend([1, 5].map(|n| (random.pattern([20, 70_001], 1, 100), n)));
        patterns.push((random.pattern([3, 17_001], 4, 10), 1));
        for (pattern, n) in patterns {
            let case = Case::<f32>::new(&mut random, pattern, false, n);
            let target = host(random.pick(&[1, 2, 64]), random.pick(&[1024, 32_768, 1 << 30]));
            case.check(variant, &case.plan(&target, variant.registers()), &mut weights);
        }
    }
}

#[test]
fn threads_change_the_plan_but_no_bit_of_the_result() {
    let (mut random, mut weights) = (Random(fastrand::Rng::with_seed(3)), Weights::default());
    for variant in Variant::all() {
        for (block, per_mille, n) in [(1, 200, 1), (4, 200, 1), (1, 200, 40), (1, 8, 40), (8, 100, 19)] {
            let pattern = random.pattern([400 / block; 2], block, per_mille);
            let mut case = Case::<f32>::new(&mut random, pattern, false, n);
            case.x.fill_with(|| random.below(1 << 20) as f32 / 3.0);
            let plans = [1, 3, 64].map(|threads| case.plan(&host(threads, 4096), variant.registers()));
            assert_ne!(plans[0], plans[2]);
            let [one, few, many] = plans.map(|plan| case.multiply(variant, &plan, &mut weights));
            assert!(one == few && one == many, "{variant:?}, block {block}, n = {n}");
        }
    }
}

#[test]
fn weights_are_packed_and_graphs_are_read_in_place() {
    let mut random = Random(fastrand::Rng::with_seed(4));
    let (weights, nodes) = (random.pattern([500, 500], 1, 100), 50_000);
    let neighbours = (0..2 * nodes).map(|edge| (edge % 2 * nodes / 2 + random.below(nodes / 2)) as u32).collect();
    let graph = Pattern::new([nodes; 2], 1, (0..=nodes as u32).map(|node| 2 * node).collect(), neighbours).unwrap();
    let [weights, graph] = [weights, graph]
        .map(|pattern| Case::<f32> { batch_major: false, ..Case::new(&mut random, pattern, false, 64) });
    for registers in Variant::all().map(Variant::registers) {
        assert!(matches!(weights.plan(&host(2, 32_768), registers).method, Method::Banded(_)));
        assert!(matches!(graph.plan(&host(2, 32_768), registers).method, Method::Direct { prefetch: true }));
    }
}

#[test]
fn sampled_dot_products_match_plain_ones() {
    fn check<T: Float>(variant: Variant, random: &mut Random) {
        let (pattern, mut positions) = (random.any_pattern(), Positions::default());
        positions.encode(pattern.view());
        let (depth, area) = (variant.registers().lanes * random.pick(&[1, 3]), pattern.view().block().pow(2));
        let [left, right] = &pattern.view().shape().map(|size| random.numbers::<T>(size * depth));
        let dot = |[row, column]: [usize; 2]| {
            (0..depth).map(|at| left[row * depth + at].to_f32() * right[column * depth + at].to_f32()).sum()
        };
        let mut expected: Vec<T> = coordinates(&pattern).map(dot).map(T::from_f32).collect();
        expected.resize(expected.len() + 40 * area, T::default());

        let mut found = vec![T::from_f32(77.0); expected.len()];
        let (blocks, band) = (random.pick(&[7, 1000]), random.pick(&[1, 9, 1000]));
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
