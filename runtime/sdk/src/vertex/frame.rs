//! Reads a vertex's fields out of a call.

use crate::{Element, Result};
use std::{any::Any, marker::PhantomData};
use tilerun_abi::{Argument, Data, NONE, Region, VertexCall};
use tilerun_model::{FieldInfo, FieldType};

/// What an encoder keeps for one session.
pub(crate) type State = Option<Box<dyn Any + Send + Sync>>;

/// The fields of a [`Vertex`](crate::Vertex). Always derive it.
///
/// # Safety
/// `bind` must take exactly the fields that `fields` lists, in order, and keep them nowhere but in its result.
pub unsafe trait Fields: Sized + 'static {
    #[doc(hidden)]
    const DOC: &'static str;

    #[doc(hidden)]
    fn fields() -> Vec<FieldInfo>;

    /// # Safety
    /// The frame must fit `fields` and outlive the result, which user code may only borrow.
    #[doc(hidden)]
    unsafe fn bind(frame: &mut Frame) -> Result<Self>;
}

/// A type that a vertex's field can have.
#[diagnostic::on_unimplemented(
    message = "a vertex's field cannot be a `{Self}`",
    note = "use `Input<T>`, `Output<T>`, `InOut<T>`, `Strided<_>`, `List<_>`, `Prepared<T>`, `bool`, `f32` or an integer"
)]
pub trait Field: Sized {
    /// What the runtime must supply.
    const TYPE: FieldType;

    /// # Safety
    /// The frame's next argument must fit `TYPE`, and the frame must outlive the result.
    unsafe fn bind(frame: &mut Frame) -> Result<Self>;
}

/// A call, and how many of its arguments have been taken.
pub struct Frame<'a> {
    pub(super) call: &'a VertexCall<'a>,
    taken: usize,
}

impl<'a> Frame<'a> {
    #[inline]
    pub(crate) fn new(call: &'a VertexCall<'a>) -> Self {
        Self { call, taken: 0 }
    }

    #[inline]
    pub(super) fn take(&mut self) -> Argument {
        self.taken += 1;
        self.call.arguments[self.taken - 1]
    }
}

/// One region of a call and its memory. Users only ever borrow one, and not for longer than the call lasts.
pub struct Bound<T> {
    region: *const Region,
    /// Null if the call has no data of this type.
    first: *mut T,
    rows: *const u32,
    element: PhantomData<T>,
}

impl<T: Element> Bound<T> {
    /// # Safety
    /// The region must hold `T`s, and the call must outlive the result.
    #[inline]
    pub(super) unsafe fn new(call: &VertexCall, region: usize) -> Self {
        let region = &call.regions[region];
        let has_data = call.data == Data::ALL || (call.data == Data::INTEGERS && T::DTYPE.steers());
        let base = if region.variable == NONE { call.staging } else { call.variables[region.variable as usize] };
        let first = if has_data { base.cast::<T>().wrapping_add(region.offset) } else { std::ptr::null_mut() };
        let rows = match region.selection {
            NONE => std::ptr::null(),
            selection => call.selections[selection as usize].wrapping_add(region.selection_start as usize),
        };
        Self { region, first, rows, element: PhantomData }
    }

    /// The caller bounds `'a` by a borrow of the field, which the call outlives.
    #[inline]
    pub(super) fn layout<'a>(&self) -> (&'a [usize], &'a [usize], Option<&'a [u32]>) {
        // SAFETY: `new`'s caller promised that the call, which holds the region, is alive.
        let region = unsafe { &*self.region };
        let rank = region.rank as usize;
        // SAFETY: the runtime checked that the selection has an entry for each row.
        let rows = (!self.rows.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.rows, region.shape[0]) });
        (&region.shape[..rank], &region.strides[..rank], rows)
    }

    #[inline]
    #[track_caller]
    pub(super) fn first(&self) -> *mut T {
        assert!(!self.first.is_null(), "an estimator cannot read {} data; use the field's shape", T::DTYPE);
        self.first
    }
}

macro_rules! scalars {
    ($($scalar:ty: $ty:expr, $from_bits:expr;)*) => {$(
        impl Field for $scalar {
            const TYPE: FieldType = $ty;

            #[inline]
            unsafe fn bind(frame: &mut Frame) -> Result<Self> {
                let from_bits: fn(u64) -> Self = $from_bits;
                Ok(from_bits(frame.take().value))
            }
        }
    )*};
}
scalars! {
    bool: FieldType::Bool, |bits| bits != 0;
    u16: FieldType::Unsigned(16), |bits| bits as _;
    u32: FieldType::Unsigned(32), |bits| bits as _;
    u64: FieldType::Unsigned(64), |bits| bits;
    usize: FieldType::Unsigned(usize::BITS), |bits| bits as _;
    i32: FieldType::Signed(32), |bits| bits as _;
    i64: FieldType::Signed(64), |bits| bits as _;
    f32: FieldType::Float, |bits| f32::from_bits(bits as u32);
}
