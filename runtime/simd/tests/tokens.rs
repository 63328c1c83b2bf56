//! Every token against scalar arithmetic.

use tilerun_model::{Float, f16};
use tilerun_simd::{Kernel, MAX_LANES, Simd, Variant, convert, transpose};

const A: [f32; MAX_LANES] =
    [2.5, -1.5, f32::NAN, 4.0, 0.0, 7.25, -3.75, 1e6, 0.5, 3.5, -8.0, 9.0, 1.0, -0.25, 100.5, 6.0];
const B: [f32; MAX_LANES] =
    [1.0, -1.5, 2.0, f32::NAN, 3.0, -2.0, 8.0, f32::INFINITY, 0.5, 4.0, -9.0, 2.0, 1.5, 0.25, -1.0, 6.0];

#[derive(Clone, Copy)]
struct Arithmetic;

impl Kernel for Arithmetic {
    type Output = ();

    fn run<S: Simd>(self, s: S) {
        let a = s.load(&A);
        let b = s.load(&B);
        let check = |name: &str, found: S::Vector, expected: fn(f32, f32) -> f32| {
            let mut lanes = [0f32; MAX_LANES];
            s.store(&mut lanes, found);
            for lane in 0..S::LANES {
                let found = lanes[lane];
                let expected = expected(A[lane], B[lane]);
                let same = found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan();
                assert!(same, "{name}, lane {lane} of {}: {found} is not {expected}", S::LANES);
            }
        };
        let truth = |mask| s.select(mask, s.splat(1.0), s.zero());
        check("add", s.add(a, b), |a, b| a + b);
        check("sub", s.sub(a, b), |a, b| a - b);
        check("mul", s.mul(a, b), |a, b| a * b);
        check("div", s.div(a, b), |a, b| a / b);
        check("fma", s.fma(a, b, a), |a, b| a * b + a);
        check("sqrt", s.sqrt(a), |a, _| a.sqrt());
        check("min", s.min(a, b), |a, b| if a < b { a } else { b });
        check("max", s.max(a, b), |a, b| if a > b { a } else { b });
        check("abs", s.abs(a), |a, _| a.abs());
        check("neg", s.neg(a), |a, _| -a);
        check("round", s.round(a), |a, _| a.round_ties_even());
        check("floor", s.floor(a), |a, _| a.floor());
        check("lt", truth(s.lt(a, b)), |a, b| f32::from(a < b));
        check("le", truth(s.le(a, b)), |a, b| f32::from(a <= b));
        check("eq", truth(s.eq(a, b)), |a, b| f32::from(a == b));
        check("or", s.or(a, b), |a, b| f32::from_bits(a.to_bits() | b.to_bits()));
        check("add_bits", s.add_bits(a, b), |a, b| f32::from_bits(a.to_bits().wrapping_add(b.to_bits())));
        check("shift_left", s.shift_left(a, 3), |a, _| f32::from_bits(a.to_bits() << 3));
        check("shift_right", s.shift_right(a, 23), |a, _| f32::from_bits(a.to_bits() >> 23));
        let clamped = s.max(a, s.splat(-5.0));
        check("integers", s.int_to_float(s.float_to_int(clamped)), |a, _| a.max(-5.0) as i32 as f32);
        assert!(s.any(s.eq(a, b)) && !s.any(s.lt(a, a)));
        let powers: [f32; MAX_LANES] = std::array::from_fn(|lane| (1 << lane) as f32);
        assert_eq!(s.sum(s.load(&powers)), ((1 << S::LANES) - 1) as f32);
    }
}

#[derive(Clone, Copy)]
struct Moves;

impl Kernel for Moves {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        moves::<S, f32, f16>(simd);
        moves::<S, f16, f32>(simd);
    }
}

fn moves<S: Simd, A: Float, B: Float>(simd: S) {
    let from: Vec<A> = (0..2000).map(|index| A::from_f32(index as f32 * 1.0003)).collect();
    let untouched = B::from_f32(-1.0);
    let converted = |index: usize| B::from_f32(from[index].to_f32());
    for length in 0..40 {
        let mut to = [untouched; 48];
        convert(simd, &from[1000..][..length], &mut to[..length]);
        assert_eq!(to, std::array::from_fn(|index| if index < length { converted(1000 + index) } else { untouched }));
        let tail = &from[..length.min(3)];
        assert_eq!(simd.sum(simd.load_partial(tail)), tail.iter().map(|value| value.to_f32()).sum::<f32>());
    }
    for shape @ [rows, columns] in [[0, 3], [1, 1], [16, 16], [35, 19], [7, 40]] {
        let mut to = vec![untouched; 40 * 37];
        transpose(simd, shape, &from, 41, &mut to, 37);
        for (index, found) in to.into_iter().enumerate() {
            let column = index / 37;
            let row = index % 37;
            assert_eq!(found, if row < rows && column < columns { converted(row * 41 + column) } else { untouched });
        }
    }
}

#[test]
fn lanes_match_scalar_arithmetic() {
    Variant::all().for_each(|variant| variant.run(Arithmetic));
}

#[test]
fn rows_and_blocks_move_without_touching_their_neighbours() {
    Variant::all().for_each(|variant| variant.run(Moves));
}

struct Lookups;

impl Kernel for Lookups {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let table: Vec<f32> = (0..256).map(|index| index as f32).collect();
        let bytes: Vec<u8> = (0..S::LANES).map(|lane| (255 - 13 * lane) as u8).collect();
        let shorts: Vec<u16> = bytes.iter().map(|&byte| 0xff00 + u16::from(byte)).collect();
        // SAFETY: both lists have `LANES` numbers, and every byte is an index of the table.
        let (indices, gathered) =
            unsafe { (simd.read_u16(shorts.as_ptr()), simd.gather(table.as_ptr(), simd.read_u8(bytes.as_ptr()))) };
        let low = simd.load(&table);
        let high = simd.load(&table[S::LANES..]);
        let one = simd.permute(low, indices);
        let pair = simd.permute_pair(low, high, indices);
        for (vector, modulus) in [(gathered, 256), (one, S::LANES), (pair, 2 * S::LANES)] {
            let mut lanes = vec![0f32; S::LANES];
            simd.store(&mut lanes, vector);
            assert_eq!(lanes, bytes.iter().map(|&byte| (usize::from(byte) % modulus) as f32).collect::<Vec<_>>());
        }
    }
}

#[test]
fn lanes_are_gathered_and_permuted_by_widened_indices() {
    Variant::all().for_each(|variant| variant.run(Lookups));
}
