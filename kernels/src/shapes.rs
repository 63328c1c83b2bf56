//! Arithmetic on shapes and strides, for planners.

use std::cmp::Reverse;
use tilerun_model::{Result, Size};

/// [`tilerun_model::broadcast`] for fixed shapes.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    if a.is_empty() || a == b {
        return Ok(b.to_vec());
    }
    let [a, b] = [a, b].map(|shape| shape.iter().copied().map(Size::from).collect::<Vec<_>>());
    tilerun_model::broadcast([&a[..], &b])?.iter().map(Size::fixed).collect()
}

/// The axes of a strided tensor from the outermost in memory to the innermost. One along which no element is new keeps
/// its place.
pub fn memory_order(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    let places: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis] > 1 && strides[axis] > 0).collect();
    let mut sorted = places.clone();
    sorted.sort_by_key(|&axis| Reverse(strides[axis]));
    let mut order: Vec<_> = (0..shape.len()).collect();
    places.into_iter().zip(sorted).for_each(|(place, axis)| order[place] = axis);
    order
}

/// The order of axes that undoes `order`.
pub fn inverse_order(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
    inverse
}

/// The shape with the fewest axes in which tensors of `shape` with all these `strides` can be viewed.
pub fn joined_shape(shape: &[usize], strides: &[&[usize]]) -> Vec<usize> {
    let mut joined = Vec::new();
    let mut outer = None;
    for axis in (0..shape.len()).filter(|&axis| shape[axis] != 1) {
        let continues = |outer: usize| strides.iter().all(|strides| strides[outer] == shape[axis] * strides[axis]);
        match joined.last_mut() {
            Some(size) if outer.is_some_and(continues) => *size *= shape[axis],
            _ => joined.push(shape[axis]),
        }
        outer = Some(axis);
    }
    joined
}

/// The order that puts `axis` first and keeps the others as they are.
pub fn axis_first(axis: usize, rank: usize) -> Vec<usize> {
    [axis].into_iter().chain((0..rank).filter(|&other| other != axis)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_are_ordered_and_joined() {
        assert_eq!(memory_order(&[4, 1, 5, 6, 3], &[1, 9, 24, 4, 0]), [2, 1, 3, 0, 4]);
        assert_eq!(inverse_order(&[2, 0, 1]), [1, 2, 0]);
        assert_eq!(joined_shape(&[2, 1, 3, 4], &[&[12, 7, 4, 1], &[0, 0, 0, 1]]), [6, 4]);
    }
}
