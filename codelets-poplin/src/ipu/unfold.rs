//! The vertex that lays an operand out for the convolution vertices.

use super::transform::{Read, Unfolding};
use std::ops::Range;
use tilerun_sdk::{
    ComputeSet, Cycles, DType, Fields, Float, Graph, Input, Output, Result, Target, Tensor, Vertex, VertexKind, Worker,
    bail, ensure, f16,
};

tilerun_sdk::register!(vertices: Unfold<f32>, Unfold<f16>);

/// PopLibs' planner allows five instructions for four elements.
pub(super) fn cycles(target: &Target, elements: usize) -> u64 {
    Cycles::instructions(target, 20 + (5 * elements).div_ceil(4 * target.workers) as u64).total()
}

fn vertex_name(dtype: DType) -> String {
    format!("poplin::Unfold<{}>", dtype.c_name())
}

impl Unfolding {
    /// Adds the vertex that makes one box of `operand`.
    pub fn add_vertex(
        &self,
        graph: &mut Graph,
        set: ComputeSet,
        tile: usize,
        operand: Tensor,
        ranges: &[Range<usize>],
    ) {
        let [down, across] = self.reads;
        let taps = down.taps * across.taps;
        let unfolded = &ranges[2];
        let channels = unfolded.start / taps..unfolded.end.div_ceil(taps);
        let first_tap = unfolded.start % taps;
        // Within one channel, a box may need only some of the kernel's rows.
        let tap_rows = match channels.len() {
            1 => first_tap / across.taps..(first_tap + unfolded.len()).div_ceil(across.taps),
            _ => 0..down.taps,
        };
        let (rows, down) = down.narrowed(&ranges[3], &tap_rows, self.source.shape()[3]);
        let (columns, across) = across.narrowed(&ranges[4], &(0..across.taps), self.source.shape()[4]);
        let from = self.source.window(&[ranges[0].clone(), ranges[1].clone(), channels, rows, columns]);
        (graph.vertex(set, tile, &vertex_name(operand.dtype())))
            .tensor("from", &from)
            .tensor("to", &operand.window(ranges))
            .scalar("first_tap", first_tap)
            .scalar("row_taps", down.taps)
            .scalar("row_start", down.start)
            .scalar("row_step", down.step)
            .scalar("row_tap_step", down.tap_step)
            .scalar("column_taps", across.taps)
            .scalar("column_start", across.start)
            .scalar("column_step", across.step)
            .scalar("column_tap_step", across.tap_step)
            .add();
    }
}

/// Regroups an operand so that its channels are innermost, and makes a channel of what each tap of a kernel reads. Row
/// `y` of a tap in kernel row `t` is row `row_start + y·row_step + t·row_tap_step` of `from`, or zeros if there is
/// none. Columns are read likewise.
#[derive(Fields)]
struct Unfold<T: Float> {
    /// `[outer, inner, channels, rows, columns]`
    from: Input<T>,
    /// `[outer, inner, channels × taps, rows, columns]`
    to: Output<T>,
    /// How many taps of the first channel are left out.
    first_tap: u32,
    /// The kernel's rows.
    row_taps: u32,
    /// The row that the first tap reads for the first row of `to`.
    row_start: i64,
    /// The rows of `from` between two of `to`.
    row_step: i64,
    /// The rows of `from` between two taps.
    row_tap_step: i64,
    /// The kernel's columns.
    column_taps: u32,
    /// As `row_start`.
    column_start: i64,
    /// As `row_step`.
    column_step: i64,
    /// As `row_tap_step`.
    column_tap_step: i64,
}

impl<T: Float> Vertex for Unfold<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        vertex_name(T::DTYPE)
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let read = |taps: u32, start, step, tap_step| Read { taps: taps as usize, start, step, tap_step };
        let down = read(self.row_taps, self.row_start, self.row_step, self.row_tap_step);
        let across = read(self.column_taps, self.column_start, self.column_step, self.column_tap_step);
        let taps = down.taps * across.taps;
        let first_tap = self.first_tap as usize;
        let from = self.from.shape();
        let to = self.to.shape();
        let (&[_, _, channels, height, width], &[_, _, unfolded, rows, columns]) = (from, to) else {
            bail!("from and to must have five dimensions, but they are {from:?} and {to:?}");
        };
        let fits = from[..2] == to[..2] && first_tap + unfolded <= channels.saturating_mul(taps);
        ensure!(fits, "{taps} taps of {from:?}, less the first {first_tap}, do not make {to:?}");

        let within = |place: i64, size: usize| usize::try_from(place).ok().filter(|&place| place < size);
        for (number, line) in self.to.chunks_mut(columns.max(1)).enumerate() {
            let plane = number / rows;
            let row = number % rows;
            let image = plane / unfolded;
            let place = first_tap + plane % unfolded;
            let channel = image * channels + place / taps;
            let tap = place % taps;
            let source = within(down.source(row, tap / across.taps), height)
                .map_or(&[][..], |row| &self.from[(channel * height + row) * width..][..width]);
            for (column, element) in line.iter_mut().enumerate() {
                let found = within(across.source(column, tap % across.taps), source.len());
                *element = found.map_or(T::default(), |column| source[column]);
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(cycles(target, self.to.len()))
    }
}
