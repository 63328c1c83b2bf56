//! What the vertices' tests share.

use fastrand::Rng;
use tilerun_sdk::{Element, Isa, Target, Vertex, View, ViewMut, testing::Harness};

/// A vertex on each instruction set that this CPU has.
pub fn harnesses<V: Vertex>() -> impl Iterator<Item = Harness> {
    Isa::available().map(|isa| {
        let mut target = Target::preset("mk2").unwrap();
        target.simd = isa;
        Harness::new::<V>().target(target)
    })
}

/// A shape of at most `rank` axes, with sizes on both sides of every vector's.
pub fn random_shape(rng: &mut Rng, rank: usize) -> Vec<usize> {
    let mut shape: Vec<_> = (0..rng.usize(..=rank)).map(|_| rng.usize(1..6)).collect();
    for _ in 0..shape.len().min(2) {
        let axis = rng.usize(..shape.len());
        shape[axis] = rng.choice([0, 1, 3, 4, 8, 16, 17, 35, 70]).unwrap();
    }
    shape
}

/// A tensor in a buffer, perhaps transposed, padded, broadcast or with its rows selected.
pub struct Scattered<T> {
    pub buffer: Vec<T>,
    shape: Vec<usize>,
    strides: Vec<usize>,
    selection: Option<Vec<u32>>,
}

impl<T: Element> Scattered<T> {
    /// Only a tensor that `repeats` is ever broadcast.
    pub fn random(rng: &mut Rng, shape: &[usize], repeats: bool, element: impl Fn(&mut Rng) -> T) -> Self {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let mut strides = vec![0; shape.len()];
        let mut len = 1;
        for axis in order {
            if !repeats || rng.u8(..6) > 0 {
                len += usize::from(rng.u8(..6) == 0);
                strides[axis] = len;
                len *= shape[axis].max(1);
            }
        }
        let selection = shape.first().filter(|_| rng.u8(..3) == 0).map(|&rows| (0..rows as u32).rev().collect());
        Self { buffer: (0..len).map(|_| element(rng)).collect(), shape: shape.to_vec(), strides, selection }
    }

    pub fn view(&self) -> View<'_, T> {
        // SAFETY: `random` sized the buffer for the strides.
        unsafe { View::from_raw_parts(self.buffer.as_ptr(), &self.shape, &self.strides, self.selection.as_deref()) }
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        assert!(!self.strides.contains(&0));
        let first = self.buffer.as_mut_ptr();
        // SAFETY: as in `view`; with no stride of zero, no two elements coincide.
        unsafe { ViewMut::from_raw_parts(first, &self.shape, &self.strides, self.selection.as_deref()) }
    }

    /// In row-major order.
    pub fn elements(&self) -> Vec<T> {
        let mut elements = vec![T::default(); self.view().len()];
        self.view().copy_to(&mut elements);
        elements
    }

    /// Checks that `write` sets the elements to `expected`, and touches nothing between them.
    #[track_caller]
    pub fn assert_written(mut self, expected: &[T], write: impl FnOnce(ViewMut<T>)) {
        let before = self.buffer.clone();
        write(self.view_mut());
        let written = std::mem::replace(&mut self.buffer, before);
        self.view_mut().copy_from(expected);
        assert!(written == self.buffer, "{:?} by {:?}, rows {:?}", self.shape, self.strides, self.selection);
    }
}
