//! Operands in a few bytes. A model has thousands of them but only a few dozen layouts, so each layout is kept once.

use super::{Builder, ProgramOperand, Source, TensorId};
use crate::DType;
use foldhash::HashMap;
use std::{
    hash::{Hash, Hasher},
    rc::Rc,
    sync::Arc,
};
use tilerun_abi::{NONE, Region};
use tilerun_sdk::Tensor;

/// Stands for a [`ProgramOperand`] of one builder.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Handle {
    /// Two handles have the same if no planner, race check or exchange could tell their views apart.
    pub(super) layout: u32,
    /// `NONE` for a sparse input or constant.
    pub(super) variable: u32,
    /// `NONE` for a dense operand.
    pub(super) pattern: u32,
}

#[derive(PartialEq, Eq)]
pub(super) struct Layout {
    dtype: DType,
    /// It names no variable.
    pub view: Region,
    variable: Option<VariableKey>,
    /// Whether a planner may pack it.
    pub is_constant: bool,
    /// Whether it is sparse, or all of its variable in row-major order.
    pub needs_no_copy: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct VariableKey {
    shape: Arc<[usize]>,
    is_computed: bool,
    /// The address of its settled mapping.
    mapping: Option<usize>,
    /// The variable itself, if the planner that made it knows its content.
    identity: Option<usize>,
}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let rank = self.view.rank as usize;
        (self.dtype, self.view.offset, &self.view.shape[..rank], &self.view.strides[..rank]).hash(state);
        self.variable.hash(state);
    }
}

#[derive(Default)]
pub(super) struct Layouts {
    all: Vec<Rc<Layout>>,
    numbers: HashMap<Rc<Layout>, u32>,
}

impl Handle {
    pub fn variable(self) -> Option<usize> {
        (self.variable != NONE).then_some(self.variable as usize)
    }

    pub fn pattern(self) -> Option<usize> {
        (self.pattern != NONE).then_some(self.pattern as usize)
    }

    pub(super) fn tensor(self) -> TensorId {
        [self.variable(), self.pattern()]
    }
}

impl Builder<'_> {
    pub fn handle(&mut self, operand: &ProgramOperand) -> Handle {
        let variable = operand.variable().map(|number| {
            let variable = &self.graph.variables[number];
            VariableKey {
                shape: variable.shape.clone(),
                is_computed: variable.is_computed(),
                mapping: variable.mapping.index().map(|index| std::ptr::from_ref(index).addr()),
                identity: matches!(variable.source, Source::Encoder | Source::Literal(_)).then_some(number),
            }
        });
        let layout = Layout {
            dtype: operand.values.dtype(),
            view: Region { variable: NONE, ..*operand.values.region() },
            variable,
            is_constant: self.is_constant(operand),
            needs_no_copy: self.needs_no_copy(operand),
        };
        let Layouts { all, numbers } = &mut self.layouts;
        let layout = numbers.get(&layout).copied().unwrap_or_else(|| {
            let number = all.len() as u32;
            numbers.insert(all.push_mut(Rc::new(layout)).clone(), number);
            number
        });
        let pattern = operand.pattern.map_or(NONE, |pattern| pattern as u32);
        Handle { layout, variable: operand.values.region().variable, pattern }
    }

    pub fn handles(&mut self, operands: &[ProgramOperand]) -> Vec<Handle> {
        operands.iter().map(|operand| self.handle(operand)).collect()
    }

    pub(super) fn layout(&self, handle: Handle) -> &Layout {
        &self.layouts.all[handle.layout as usize]
    }

    pub fn operand(&self, handle: Handle) -> ProgramOperand {
        let layout = self.layout(handle);
        let values = Tensor::from_region(layout.dtype, Region { variable: handle.variable, ..layout.view });
        ProgramOperand { pattern: handle.pattern(), values }
    }

    pub fn operands(&self, handles: &[Handle]) -> Vec<ProgramOperand> {
        handles.iter().map(|&handle| self.operand(handle)).collect()
    }

    /// On a chip, a step may since have put the operand's variable on its tiles.
    pub(super) fn up_to_date(&mut self, handle: Handle) -> Handle {
        if self.graph.target.is_host() { handle } else { self.handle(&self.operand(handle)) }
    }
}
