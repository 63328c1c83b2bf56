//! Updates of single elements of a block.

use super::blocks::{block_rows, block_sizes};
use crate::costs::BlockSizes;
use tilerun_sdk::{
    Bool, Cycles, Element, Fields, Float, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, bail,
    ensure, f16,
};

tilerun_sdk::register!(vertices:
    Scatter<f32>, Scatter<f16>, Scatter<i32>, Scatter<i16>, Scatter<u32>, Scatter<u16>, Scatter<i8>, Scatter<u8>,
    Scatter<i64>, Scatter<f64>, Scatter<Bool>,
);

/// An element type with arithmetic. Each result comes with whether an integer wrapped around.
trait Arithmetic: Element {
    fn plus(self, other: Self) -> (Self, bool);
    fn times(self, other: Self) -> (Self, bool);
}

macro_rules! arithmetic {
    ($($element:ty),+: |$a:ident, $b:ident| $plus:expr, $times:expr) => {$(
        impl Arithmetic for $element {
            fn plus(self, $b: Self) -> (Self, bool) {
                let $a = self;
                $plus
            }

            fn times(self, $b: Self) -> (Self, bool) {
                let $a = self;
                $times
            }
        }
    )+};
}
arithmetic!(i64, i32, i16, u32, u16, i8, u8: |a, b| a.overflowing_add(b), a.overflowing_mul(b));
arithmetic!(f32, f16: |a, b|
    (Float::from_f32(a.to_f32() + b.to_f32()), false), (Float::from_f32(a.to_f32() * b.to_f32()), false));
arithmetic!(f64: |a, b| (a + b, false), (a * b, false));
arithmetic!(Bool: |a, b| ((a.get() || b.get()).into(), false), ((a.get() && b.get()).into(), false));

/// Copies a block, and combines each update, in order, with the element at its position.
#[derive(Fields)]
struct Scatter<T: Arithmetic> {
    /// `[tables, rows, 1]`
    block: Strided<Input<T>>,
    /// `[tables, lookups]`
    positions: Strided<Input<u32>>,
    /// `[tables, lookups, 1]`
    updates: Strided<Input<T>>,
    /// The block's shape, each table contiguous.
    result: Strided<Output<T>>,
    /// The position of the block's first row.
    first_row: u32,
    /// The rows of a whole table.
    all_rows: u32,
    /// 0 to replace, 1 to add, 2 to multiply, 3 for the greater and 4 for the lesser. 5 adds and 6 multiplies, and an
    /// integer that overflows keeps its low bits.
    with: u32,
}

impl<T: Arithmetic> Scatter<T> {
    fn sizes(&self) -> Result<BlockSizes> {
        block_sizes(self.block.shape(), self.positions.shape(), self.updates.shape(), self.all_rows)
    }
}

impl<T: Arithmetic> Vertex for Scatter<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("gather::Scatter<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        fn is_nan<T: Element>(value: T) -> bool {
            value.partial_cmp(&value).is_none()
        }
        let combine: fn(T, T) -> (T, bool) = match self.with {
            0 => |_, new| (new, false),
            1 => T::plus,
            2 => T::times,
            3 => |old, new| (if new > old || is_nan(new) { new } else { old }, false),
            4 => |old, new| (if new < old || is_nan(new) { new } else { old }, false),
            5 => |old, new| (old.plus(new).0, false),
            6 => |old, new| (old.times(new).0, false),
            other => bail!("with must be 0 to 6, not {other}"),
        };
        let sizes = self.sizes()?;
        let mut results = self.result.view_mut();
        let from = self.block.shape();
        let to = results.shape();
        ensure!(sizes.columns == 1 && from == to, "cannot update the single elements of {from:?} to make {to:?}");
        for table in 0..sizes.tables {
            let result = results.row(table);
            let updates = self.updates.view().at(table);
            self.block.view().at(table).copy_to(result);
            for (lookup, row) in block_rows(self.positions.view().at(table), self.first_row, sizes.rows) {
                let Some(row) = row else { continue };
                let old = result[row];
                let update = updates.get([lookup, 0]);
                let (new, overflows) = combine(old, update);
                ensure!(!overflows, "{old:?} updated by {update:?} overflows {}", T::DTYPE);
                result[row] = new;
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let cycles = |sizes: BlockSizes| sizes.update(target, T::DTYPE).cycles(target);
        let copying = target.copy_cycles((self.block.len() * size_of::<T>()) as u64);
        Cycles::new(copying) + self.sizes().map(cycles).unwrap_or_default()
    }
}
