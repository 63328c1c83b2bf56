//! `SparseMatrix` against plain products, and what its calls allocate.

use fastrand::Rng;
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};
use tilerun::{Array, Element, Pattern, Target, f16};
use tilerun_stock::SparseMatrix;

thread_local! {
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // The runtime now and then tries the address space with a larger block than this, which it never touches.
        if layout.size() < 32 << 20 {
            ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size());
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that this thread allocates in `work`.
fn allocated_by(work: impl FnOnce()) -> usize {
    let before = ALLOCATED_BYTES.get();
    work();
    ALLOCATED_BYTES.get() - before
}

fn target(preset: &str, threads: usize) -> Target {
    let mut target = Target::preset(preset).unwrap();
    target.threads = threads;
    target.tiles = if target.is_host() { target.tiles } else { 8 };
    target
}

/// Small whole numbers, whose sums are exact in any order.
fn numbers(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.i8(-2..=2).into()).collect()
}

/// A random matrix, and all its elements.
fn matrix<T: Element>(
    shape: [usize; 2],
    density: f32,
    target: Target,
    convert: fn(f32) -> T,
) -> (SparseMatrix, Vec<f32>) {
    let mut rng = Rng::with_seed(1);
    let mut elements = numbers(&mut rng, shape[0] * shape[1]);
    elements.iter_mut().filter(|_| rng.f32() >= density).for_each(|element| *element = 0.0);
    let mut offsets = vec![0];
    let mut columns = Vec::new();
    let mut values = Vec::new();
    for row in 0..shape[0] {
        for (column, &value) in (0..).zip(&elements[row * shape[1]..][..shape[1]]).filter(|(_, value)| **value != 0.0) {
            columns.push(column);
            values.push(convert(value));
        }
        offsets.push(columns.len() as u32);
    }
    let array = Array::sparse(Pattern::new(shape, 1, offsets, columns).unwrap(), values).unwrap();
    (SparseMatrix::new(&tilerun_stock::engine().unwrap(), array, target).unwrap(), elements)
}

fn product(a: &[f32], b: &[f32], [m, k, n]: [usize; 3]) -> Vec<f32> {
    let dot = |place: usize| (0..k).map(|inner| a[place / n * k + inner] * b[inner * n + place % n]).sum();
    (0..m * n).map(dot).collect()
}

fn check_both_sides<T: Element + PartialEq>(a: &SparseMatrix, elements: &[f32], n: usize, convert: fn(f32) -> T) {
    let [m, k] = a.shape();
    let mut rng = Rng::with_seed(n as u64);
    let converted = |numbers: &[f32]| numbers.iter().copied().map(convert).collect::<Vec<T>>();
    let x = numbers(&mut rng, k * n);
    let z = numbers(&mut rng, n * m);
    let mut right = vec![convert(f32::NAN); m * n];
    let mut left = vec![convert(f32::NAN); n * k];
    a.multiply(&converted(&x), n, &mut right).unwrap();
    a.multiply_left(&converted(&z), n, &mut left).unwrap();
    assert!(right == converted(&product(elements, &x, [m, k, n])), "{a:?} times {n} columns");
    assert!(left == converted(&product(&z, elements, [n, m, k])), "{n} rows times {a:?}");
}

#[test]
fn one_matrix_multiplies_any_width_on_either_side_transposed_or_not() {
    fn check<T: Element + PartialEq>([m, k]: [usize; 2], density: f32, preset: &str, convert: fn(f32) -> T) {
        let (a, elements) = matrix([m, k], density, target(preset, 3), convert);
        let flipped: Vec<f32> = (0..m * k).map(|place| elements[place % m * k + place / m]).collect();
        assert!(a.transposed().is_transposed() && a.transposed().shape() == [k, m]);
        for n in [64, 1, 3, 4, 0, 9, 65] {
            check_both_sides(&a, &elements, n, convert);
            check_both_sides(&a.transposed(), &flipped, n, convert);
        }
    }
    for (shape, density) in [([150, 70], 0.2), ([300, 500], 0.004), ([1, 40], 0.5), ([0, 5], 0.5), ([7, 3], 0.0)] {
        check(shape, density, "host", |number| number);
        check(shape, density, "host", f16::from_f32);
    }
    check([24, 40], 0.2, "bow", |number| number);
}

#[test]
fn threads_share_a_matrix_through_more_widths_than_it_keeps_plans_for() {
    let (a, elements) = matrix([48, 40], 0.2, target("host", 2), |number| number);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (1..40).for_each(|n| check_both_sides(&a, &elements, n, |number| number)));
        }
    });
}

#[test]
fn a_repeated_product_allocates_nothing_and_a_new_width_packs_nothing() {
    let (a, _) = matrix([1024, 1024], 0.2, target("host", 1), |number| number);
    let x = vec![1f32; 1024 * 128];
    let mut y = vec![0f32; 1024 * 128];
    let mut bytes_for = |n: usize| allocated_by(|| a.multiply(&x[..1024 * n], n, &mut y[..1024 * n]).unwrap());
    let value_bytes = a.array().values().bytes().len();
    assert!(bytes_for(128) > value_bytes && bytes_for(1) > value_bytes);
    for n in [127, 48, 33, 17] {
        assert!(bytes_for(n) < value_bytes, "{n} columns");
    }
    // A width that has come only once may have passed its session on.
    assert!([1, 48, 128].map(&mut bytes_for).iter().all(|&bytes| bytes < value_bytes));
    assert_eq!([1, 48, 128].map(bytes_for), [0; 3]);
}

#[test]
fn mistakes_are_named_and_leave_the_matrix_usable() {
    let (a, elements) = matrix([4, 6], 0.5, target("host", 1), |number| number);
    let message = |outcome: tilerun::Result<()>| outcome.unwrap_err().to_string();
    assert_eq!(message(a.multiply(&[0f32; 8], 2, &mut [0.0; 8])), "x must be 6x2, but it has 8 elements");
    assert_eq!(message(a.multiply_left(&[0f32; 8], 2, &mut [0.0; 8])), "y must be 2x6, but it has 8 elements");
    assert!(message(a.multiply(&[0f32; 0], 1 << 63, &mut [])).starts_with("x must be"));
    assert_eq!(message(a.multiply(&[0i32; 6], 1, &mut [0; 4])), "the matrix is float, so x and y cannot be int");
    check_both_sides(&a, &elements, 2, |number| number);

    let new = |array| message(SparseMatrix::new(&tilerun_stock::engine().unwrap(), array, target("host", 1)).map(drop));
    let pattern = |block| Pattern::new([block; 2], block, vec![0, 1], vec![0]).unwrap();
    assert!(new(Array::dense(&[1, 1], vec![0f32]).unwrap()).contains("expected a sparse matrix"));
    assert!(new(Array::sparse(pattern(1), vec![1i32]).unwrap()).contains("float or half, not int"));
    assert!(new(Array::sparse(pattern(2), vec![1f32; 4]).unwrap()).contains("block must be 1, 4, 8 or 16"));
}
