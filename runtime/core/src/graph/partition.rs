//! How a step's plan cuts up a sparse matrix, and how the matrix's values fall into the parts.

use super::Builder;
use crate::{PartProfile, PatternRef, Result};
use std::{ops::Range, sync::Arc};
use tilerun_abi::MatrixPart;
use tilerun_model::ensure;

/// All is counted in elements.
#[derive(Clone, Default)]
pub(crate) struct Partition {
    pub pattern: usize,
    /// The cuts that run across the whole matrix.
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
    /// If there are none, the parts are the cells between the cuts.
    parts: Vec<MatrixPart>,
    if_overfull: String,
}

impl Builder<'_> {
    pub(super) fn describe_partition(&mut self, pattern: u32, rows: &[usize], columns: &[usize]) -> Result<()> {
        let partition = self.partition_of(pattern)?;
        partition.rows = rows.into();
        partition.columns = columns.into();
        Ok(())
    }

    pub(super) fn describe_parts(&mut self, pattern: u32, parts: &[MatrixPart], if_overfull: &str) -> Result<()> {
        let shape = self.pattern(pattern)?.view().shape();
        for MatrixPart { rows, columns, .. } in parts {
            let is_inside =
                [rows, columns].into_iter().zip(shape).all(|(&[start, end], size)| start <= end && end <= size);
            ensure!(is_inside, "a part with the rows {rows:?} and the columns {columns:?} is outside {shape:?}");
        }
        let partition = self.partition_of(pattern)?;
        partition.parts = parts.into();
        partition.if_overfull = if_overfull.into();
        Ok(())
    }

    /// What the current step has said so far of this pattern.
    fn partition_of(&mut self, pattern: u32) -> Result<&mut Partition> {
        self.pattern(pattern)?;
        let slot = &mut self.current_step().partition;
        let pattern = pattern as usize;
        slot.take_if(|partition| partition.pattern != pattern);
        Ok(Arc::make_mut(slot.get_or_insert_with(|| Arc::new(Partition { pattern, ..Partition::default() }))))
    }
}

impl Partition {
    /// The parts, with the values that they hold of this pattern.
    pub fn loads(&self, pattern: PatternRef) -> Vec<PartProfile> {
        let load = |rows: Range<usize>, columns: Range<usize>, values: Option<usize>, room| {
            let values = values.unwrap_or_else(|| values_within(pattern, &rows, &columns));
            PartProfile { rows, columns, values, room }
        };
        if self.parts.is_empty() {
            let [down, across] =
                [(&self.rows, 0), (&self.columns, 1)].map(|(cuts, axis)| between(cuts, pattern.shape()[axis]));
            let cells = down.iter().flat_map(|rows| across.iter().map(move |columns| (rows, columns)));
            return cells.map(|(rows, columns)| load(rows.clone(), columns.clone(), None, None)).collect();
        }
        let given = |&MatrixPart { rows: [top, bottom], columns: [left, right], values, room }: &MatrixPart| {
            load(top..bottom, left..right, values.into(), room.into())
        };
        self.parts.iter().map(given).collect()
    }

    /// What to tell the user, if this pattern has more values in some part than there is room for.
    pub fn overflow(&self, pattern: PatternRef) -> Option<String> {
        self.parts.iter().find(|part| part.room.is_some())?;
        let loads = self.loads(pattern);
        let overfull =
            || loads.iter().filter_map(|part| Some((part.values, part.room.filter(|&room| part.values > room)?)));
        let (values, room) = overfull().max()?;
        let count = overfull().count();
        let all = loads.len();
        let remedy = &self.if_overfull;
        let fullest = format!("the fullest has {values} values and room for {room}");
        Some(format!("The matrix overflows {count} of its {all} parts: {fullest}. {remedy}").trim_end().into())
    }
}

/// The ranges that `cuts`, in any order, leave of `0..size`.
fn between(cuts: &[usize], size: usize) -> Vec<Range<usize>> {
    let mut edges: Vec<_> = cuts.iter().copied().filter(|&cut| cut < size).chain([0, size]).collect();
    edges.sort_unstable();
    edges.dedup();
    edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// A block counts for the box that has its first element.
fn values_within(pattern: PatternRef, rows: &Range<usize>, columns: &Range<usize>) -> usize {
    let side = pattern.block();
    let in_row = |row: usize| {
        let before = |edge: usize| pattern.row(row).partition_point(|&column| column as usize * side < edge);
        before(columns.end) - before(columns.start)
    };
    (rows.start.div_ceil(side)..rows.end.div_ceil(side)).map(in_row).sum::<usize>() * side * side
}
