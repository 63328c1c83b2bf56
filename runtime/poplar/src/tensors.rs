//! Views.

use crate::boundary::{Handle, Sizes, functions, handle, list};
use tilerun::{DType, explicit::Tensor};

#[unsafe(no_mangle)]
pub extern "C" fn tr_tensor_free(_: Handle<Tensor>) {}

#[unsafe(no_mangle)]
pub extern "C" fn tr_shape(tensor: &Tensor) -> Sizes {
    Sizes::of(tensor.shape())
}

functions! {
    fn tr_type(tensor: &Tensor) -> usize {
        Ok(DType::ALL.iter().take_while(|&&dtype| dtype != tensor.dtype()).count())
    }

    fn tr_is_contiguous(tensor: &Tensor) -> bool {
        Ok(tensor.is_contiguous())
    }

    fn tr_slice(tensor: &Tensor, axis: usize, start: usize, end: usize) -> Handle<Tensor> {
        tensor.slice(axis, start..end).map(handle)
    }

    fn tr_step_by(tensor: &Tensor, axis: usize, step: usize) -> Handle<Tensor> {
        tensor.step_by(axis, step).map(handle)
    }

    fn tr_reverse(tensor: &Tensor, axis: usize) -> Handle<Tensor> {
        tensor.reverse(axis).map(handle)
    }

    fn tr_permute(tensor: &Tensor, axes: Sizes) -> Handle<Tensor> {
        tensor.permute(axes.get()).map(handle)
    }

    fn tr_reshape(tensor: &Tensor, shape: Sizes) -> Handle<Tensor> {
        tensor.reshape(shape.get()).map(handle)
    }

    fn tr_broadcast(tensor: &Tensor, shape: Sizes) -> Handle<Tensor> {
        tensor.broadcast(shape.get()).map(handle)
    }

    fn tr_concat(tensors: *const &Tensor, count: usize, axis: usize) -> Handle<Tensor> {
        // SAFETY: the crate's rule.
        let tensors: Vec<Tensor> = unsafe { list(tensors, count) }.iter().copied().cloned().collect();
        Tensor::concat(&tensors, axis).map(handle)
    }
}
