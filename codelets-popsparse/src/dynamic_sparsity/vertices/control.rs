//! The small vertices that steer propagation.

use tilerun_sdk::{Cycles, Fields, InOut, Input, Output, Result, Target, Vertex, Worker, bail};

tilerun_sdk::register!(vertices: BufferIndexUpdate, LoopIndexUpdate, BitIsSet);

/// Swaps a double buffer.
#[derive(Fields)]
pub(crate) struct BufferIndexUpdate {
    /// One element: 0 becomes 1, and 1 becomes 0.
    index: InOut<u32>,
}

impl Vertex for BufferIndexUpdate {
    fn name() -> String {
        "popsparse::BufferIndexUpdate<unsigned int>".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        self.index.iter_mut().for_each(|index| *index = 1u32.wrapping_sub(*index));
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::instructions(target, 6)
    }
}

/// Counts a loop's iterations.
#[derive(Fields)]
pub(crate) struct LoopIndexUpdate {
    /// One element, which goes up by one.
    index: InOut<u32>,
}

impl Vertex for LoopIndexUpdate {
    fn name() -> String {
        "popsparse::LoopIndexUpdate<unsigned int>".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        self.index.iter_mut().for_each(|index| *index = index.wrapping_add(1));
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::instructions(target, 6)
    }
}

/// Tests one bit of an array.
#[derive(Fields)]
pub(crate) struct BitIsSet {
    /// Sixteen bits a word, the lowest first.
    bits: Input<u16>,
    /// One element: the bit to test.
    index: Input<u32>,
    /// One element: not zero if the bit is set.
    out: Output<u32>,
}

impl Vertex for BitIsSet {
    fn name() -> String {
        "popsparse::BitIsSet<unsigned short,unsigned int>".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let &[index] = &*self.index else { bail!("`index` must have one element, not {}", self.index.len()) };
        let Some(&word) = self.bits.get(index as usize / 16) else {
            bail!("there are {} bits, so none numbered {index}", 16 * self.bits.len())
        };
        self.out.fill(u32::from(word) & 1 << (index % 16));
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::instructions(target, 8)
    }
}
