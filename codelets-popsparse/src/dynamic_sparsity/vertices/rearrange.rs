//! Lays out a dense operand for the weight gradient on the AMP.

use tilerun_sdk::{
    Cycles, DType, Fields, Float, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, bail,
    divide_work, f16,
};

tilerun_sdk::register!(vertices: BlockTranspose<f32>, BlockTranspose<f16>);

/// The elements of the batch that an AMP unit holds as weights.
pub(crate) fn amp_group(dtype: DType) -> usize {
    32 / dtype.size()
}

pub(crate) fn vertex(dtype: DType) -> String {
    format!("popsparse::BlockTransposeGradW<{dtype}>")
}

/// The tile cycles for this many blocks of features.
pub(crate) fn cycles(target: &Target, dtype: DType, side: usize, blocks: usize, batch: usize) -> u64 {
    let transpose = if dtype == DType::Float { 12 * (side / 2) } else { 23 * (side / 4) };
    let block = 3 + batch / amp_group(dtype) * (3 + transpose);
    (18 + target.workers * (34 + blocks.div_ceil(target.workers) * block)) as u64
}

/// Cuts the features into blocks and the batch into groups of 32 bytes, and transposes each piece.
#[derive(Fields)]
pub(crate) struct BlockTranspose<T: Float> {
    /// `[batch, features]`
    from: Strided<Input<T>>,
    /// `[features / side, batch / group, side, group]`
    to: Output<T>,
}

impl<T: Float> Vertex for BlockTranspose<T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        vertex(T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let from = self.from.view();
        let len = amp_group(T::DTYPE);
        let [blocks, groups, side] = match *self.to.shape() {
            [blocks, groups, side, group] if group == len && from.shape() == [groups * len, blocks * side] => {
                [blocks, groups, side]
            }
            _ => bail!("cannot rearrange {:?} to {:?} in groups of {len}", from.shape(), self.to.shape()),
        };
        let share = divide_work(blocks, 1, worker.id(), worker.count());
        let to = &mut *self.to;
        for z in 0..groups * len {
            let features = from.at(z);
            for feature in share.start * side..share.end * side {
                to[((feature / side * groups + z / len) * side + feature % side) * len + z % len] =
                    features.get([feature]);
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let [blocks, groups, side, group] = self.to.shape().try_into().unwrap_or_default();
        Cycles::new(cycles(target, T::DTYPE, side, blocks, groups * group))
    }
}
