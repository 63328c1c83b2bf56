//! The types of a vertex's tensor fields.

use super::{Field, Frame, State, View, ViewMut, frame::Bound};
use crate::{Element, Error, Result};
use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
};
use tilerun_abi::VertexCall;
use tilerun_model::{FieldType, TensorType};

/// A field that takes one tensor. It cannot be named outside this crate.
pub trait TensorField: Sized {
    type Element: Element;
    /// What borrowing it gives.
    type Ref<'a>;
    const TENSOR: TensorType;

    fn wrap(bound: Bound<Self::Element>) -> Self;
    /// # Safety
    /// Nothing may write to the region during `'a`, and its call must last as long.
    unsafe fn borrow<'a>(bound: &Bound<Self::Element>) -> Self::Ref<'a>;
}

/// A [`TensorField`] that the vertex writes.
pub trait WrittenField: TensorField {
    type Mut<'a>;

    /// # Safety
    /// Nothing else may use the region during `'a`, and its call must last as long.
    unsafe fn borrow_mut<'a>(bound: &Bound<Self::Element>) -> Self::Mut<'a>;
}

/// A [`TensorField`] that is a plain slice.
pub trait SliceField: TensorField {}

impl<F: TensorField> Field for F {
    const TYPE: FieldType = FieldType::Tensor(F::TENSOR);

    #[inline]
    unsafe fn bind(frame: &mut Frame) -> Result<Self> {
        let region = frame.take().value as usize;
        // SAFETY: the caller's promise.
        Ok(F::wrap(unsafe { Bound::new(frame.call, region) }))
    }
}

macro_rules! shape_accessors {
    () => {
        /// The dimensions.
        #[inline]
        pub fn shape(&self) -> &[usize] {
            self.0.layout().0
        }

        /// How many elements there are. Unlike the data, this is there for an estimator too.
        #[inline]
        pub fn len(&self) -> usize {
            self.shape().iter().product()
        }

        /// Whether there are none.
        #[inline]
        pub fn is_empty(&self) -> bool {
            self.shape().contains(&0)
        }
    };
}

macro_rules! slice_field {
    ($(#[$doc:meta])* $name:ident, reads: $reads:literal, writes: $writes:literal) => {
        $(#[$doc])*
        pub struct $name<T>(Bound<T>);

        impl<T: Element> $name<T> {
            shape_accessors!();
        }

        impl<T: Element> SliceField for $name<T> {}

        impl<T: Element> TensorField for $name<T> {
            type Element = T;
            type Ref<'a> = &'a [T];
            const TENSOR: TensorType = TensorType::new(T::DTYPE, $reads, $writes);

            fn wrap(bound: Bound<T>) -> Self {
                Self(bound)
            }

            #[inline]
            #[track_caller]
            unsafe fn borrow<'a>(bound: &Bound<T>) -> &'a [T] {
                // SAFETY: the caller's promise; the runtime gives a field that is not strided one contiguous piece.
                unsafe { std::slice::from_raw_parts(bound.first(), bound.layout().0.iter().product()) }
            }
        }

        impl<T: Element> Deref for $name<T> {
            type Target = [T];

            #[inline]
            #[track_caller]
            fn deref(&self) -> &[T] {
                // SAFETY: only this field could write to the region, and it is borrowed.
                unsafe { Self::borrow(&self.0) }
            }
        }
    };
}

macro_rules! written_field {
    ($($name:ident),*) => {$(
        impl<T: Element> WrittenField for $name<T> {
            type Mut<'a> = &'a mut [T];

            #[inline]
            unsafe fn borrow_mut<'a>(bound: &Bound<T>) -> &'a mut [T] {
                // SAFETY: as in `borrow`.
                unsafe { std::slice::from_raw_parts_mut(bound.first(), bound.layout().0.iter().product()) }
            }
        }

        impl<T: Element> DerefMut for $name<T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut [T] {
                // SAFETY: a written region overlaps no other, and this field is borrowed exclusively.
                unsafe { Self::borrow_mut(&self.0) }
            }
        }
    )*};
}

slice_field! {
    /// A tensor that the vertex reads, as a row-major slice.
    Input, reads: true, writes: false
}
slice_field! {
    /// A tensor of which the vertex sets every element, as a row-major slice. It holds nothing useful beforehand.
    Output, reads: false, writes: true
}
slice_field! {
    /// A tensor that the vertex reads and changes, as a row-major slice.
    InOut, reads: true, writes: true
}
written_field!(Output, InOut);

/// An [`Input`], [`Output`] or [`InOut`] taken where it lies, with any strides.
///
/// A plain field that is not contiguous is gathered for each call, which costs time on this CPU; this one never is.
/// The modelled cycles are the same.
pub struct Strided<F: SliceField>(Bound<F::Element>);

impl<F: SliceField> Strided<F> {
    shape_accessors!();

    /// How many elements apart the entries of each dimension are.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        self.0.layout().1
    }

    /// The elements.
    #[inline]
    #[track_caller]
    pub fn view(&self) -> View<'_, F::Element> {
        // SAFETY: only this field could write to the region, and it is borrowed.
        unsafe { Self::borrow(&self.0) }
    }
}

impl<F: SliceField + WrittenField> Strided<F> {
    /// The elements, to write.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, F::Element> {
        // SAFETY: a written region overlaps no other, and this field is borrowed exclusively.
        unsafe { Self::borrow_mut(&self.0) }
    }
}

impl<F: SliceField> TensorField for Strided<F> {
    type Element = F::Element;
    type Ref<'a> = View<'a, F::Element>;
    const TENSOR: TensorType = {
        let mut ty = F::TENSOR;
        ty.strided = true;
        ty
    };

    fn wrap(bound: Bound<F::Element>) -> Self {
        Self(bound)
    }

    #[inline]
    #[track_caller]
    unsafe fn borrow<'a>(bound: &Bound<F::Element>) -> Self::Ref<'a> {
        let (shape, strides, rows) = bound.layout();
        // SAFETY: the caller's promise; the runtime checked that the region lies inside its variable.
        unsafe { View::from_raw_parts(bound.first(), shape, strides, rows) }
    }
}

impl<F: SliceField + WrittenField> WrittenField for Strided<F> {
    type Mut<'a> = ViewMut<'a, F::Element>;

    #[inline]
    unsafe fn borrow_mut<'a>(bound: &Bound<F::Element>) -> Self::Mut<'a> {
        let (shape, strides, rows) = bound.layout();
        // SAFETY: as in `borrow`; the runtime also checked that no two elements of a written region coincide.
        unsafe { ViewMut::from_raw_parts(bound.first(), shape, strides, rows) }
    }
}

/// Any number of tensors: `List<Input<f32>>`, `List<Strided<Output<f16>>>` and so on.
pub struct List<F: TensorField> {
    call: *const VertexCall<'static>,
    first: usize,
    len: usize,
    field: PhantomData<F>,
}

impl<F: TensorField> List<F> {
    /// How many tensors there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    #[track_caller]
    fn bound(&self, index: usize) -> Bound<F::Element> {
        assert!(index < self.len, "the list has {} tensors, so none numbered {index}", self.len);
        // SAFETY: `bind`'s caller promised that the call is alive and that these regions fit `F`.
        unsafe { Bound::new(&*self.call, self.first + index) }
    }

    /// The dimensions of one tensor. Unlike the data, these are there for an estimator too.
    #[inline]
    #[track_caller]
    pub fn shape(&self, index: usize) -> &[usize] {
        self.bound(index).layout().0
    }

    /// One tensor: a slice, or a [`View`] if it is [`Strided`].
    #[inline]
    #[track_caller]
    pub fn get(&self, index: usize) -> F::Ref<'_> {
        // SAFETY: only this field could write to the region, and it is borrowed.
        unsafe { F::borrow(&self.bound(index)) }
    }

    /// Every tensor, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = F::Ref<'_>> + Clone {
        (0..self.len).map(|index| self.get(index))
    }
}

impl<F: WrittenField> List<F> {
    /// One tensor, to write: a slice, or a [`ViewMut`] if it is [`Strided`].
    #[inline]
    #[track_caller]
    pub fn get_mut(&mut self, index: usize) -> F::Mut<'_> {
        // SAFETY: a written region overlaps no other, and this field is borrowed exclusively.
        unsafe { F::borrow_mut(&self.bound(index)) }
    }
}

impl<F: TensorField> Field for List<F> {
    const TYPE: FieldType = {
        let mut ty = F::TENSOR;
        ty.list = true;
        FieldType::Tensor(ty)
    };

    #[inline]
    unsafe fn bind(frame: &mut Frame) -> Result<Self> {
        let argument = frame.take();
        let call = std::ptr::from_ref(frame.call).cast();
        Ok(Self { call, first: argument.value as usize, len: argument.count as usize, field: PhantomData })
    }
}

/// The value that one of this plugin's encoders keeps: see [`Graph::prepare`](crate::Graph::prepare).
pub struct Prepared<T>(*const T);

impl<T> Deref for Prepared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the state outlives the call, and no encoder runs during one.
        unsafe { &*self.0 }
    }
}

impl<T: Send + Sync + 'static> Field for Prepared<T> {
    const TYPE: FieldType = FieldType::Prepared;

    #[inline]
    unsafe fn bind(frame: &mut Frame) -> Result<Self> {
        let object = &frame.call.states[frame.take().value as usize];
        // SAFETY: the runtime points a vertex only at its own plugin's states, which are all `State`s.
        let state = unsafe { &*object.as_ptr().cast::<State>() };
        let value = state.as_ref().and_then(|value| value.downcast_ref::<T>());
        let missing = || Error::new(format_args!("the prepared data is not a {}", std::any::type_name::<T>()));
        Ok(Self(value.ok_or_else(missing)?))
    }
}
