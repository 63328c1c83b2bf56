//! Steps that have bodies, and steps that give open sizes their values.

use super::{Step, at};
use crate::{Body, Constant, Error, Fact, Result, Size, keys::Mistake};
use std::{fmt, panic::RefUnwindSafe, sync::Arc};

type Derive = dyn Fn(&[i64]) -> Result<Vec<Constant>> + Send + Sync + RefUnwindSafe;

pub(crate) enum Control {
    /// The body for a flag that is set, and the other.
    Branch([Body; 2]),
    Loop {
        body: Body,
        carried: usize,
        collected: Vec<Fact>,
    },
    BindValues {
        first_symbol: usize,
        count: usize,
    },
    BindLength {
        axis: usize,
        symbol: usize,
    },
    Define {
        symbol: usize,
        size: Size,
    },
    Derive(Box<Derive>),
}

/// Equal only to its own clones.
#[derive(Clone)]
pub(crate) struct SharedControl(pub Arc<Control>);

impl PartialEq for SharedControl {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for SharedControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.0.name()).field(&self.0.bodies()).finish()
    }
}

impl Control {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Branch(_) => "branch",
            Self::Loop { .. } => "loop",
            Self::BindValues { .. } | Self::BindLength { .. } | Self::Define { .. } => "sizes",
            Self::Derive(_) => "constants",
        }
    }

    pub fn bodies(&self) -> &[Body] {
        match self {
            Self::Branch(bodies) => bodies,
            Self::Loop { body, .. } => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// Whether what it does depends on a tensor's values.
    pub fn needs_values(&self) -> bool {
        matches!(self, Self::Branch(_) | Self::Loop { .. } | Self::BindValues { .. })
    }
}

type Names = Vec<String>;

fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Names {
    names.into_iter().map(Into::into).collect()
}

impl Step {
    fn of_control(control: Control, inputs: Names, outputs: Names) -> Self {
        Self { control: Some(SharedControl(control.into())), inputs, outputs, ..Self::default() }
    }

    /// A step that runs the body `if_set` unless its first input, one integer, is zero, and else `if_clear`. Each body
    /// takes the other inputs, and gives the outputs.
    ///
    /// On the host a body is planned only when it is taken, and the two may give different shapes.
    pub fn branch(
        inputs: impl IntoIterator<Item = impl Into<String>>,
        outputs: impl IntoIterator<Item = impl Into<String>>,
        if_set: Body,
        if_clear: Body,
    ) -> Self {
        Self::of_control(Control::Branch([if_set, if_clear]), names(inputs), names(outputs))
    }

    /// A step that runs `body` for as long as its first input, one integer, is not zero.
    ///
    /// The body takes all the inputs. Its first outputs take the place of as many inputs in the next round, and are the
    /// step's first outputs after the last. It has one more output for each fact in `collected`, which the step stacks
    /// along a new first axis. Only on the host may shapes change between rounds, or anything be collected.
    pub fn repeat_while(
        inputs: impl IntoIterator<Item = impl Into<String>>,
        outputs: impl IntoIterator<Item = impl Into<String>>,
        body: Body,
        collected: Vec<Fact>,
    ) -> Self {
        let carried = body.outputs.len().saturating_sub(collected.len());
        Self::of_control(Control::Loop { body, carried, collected }, names(inputs), names(outputs))
    }

    /// A step that gives `count` symbols, from `first_symbol` on, the values of a tensor of integers. The steps after it
    /// are planned once it has run, so their options may hold open [`Size`]s of those symbols. It is for the host.
    pub fn bind_values(tensor: impl Into<String>, first_symbol: usize, count: usize) -> Self {
        Self::of_control(Control::BindValues { first_symbol, count }, names([tensor]), Vec::new())
    }

    /// A step that gives a symbol the length of one of a tensor's axes.
    pub fn bind_length(tensor: impl Into<String>, axis: usize, symbol: usize) -> Self {
        Self::of_control(Control::BindLength { axis, symbol }, names([tensor]), Vec::new())
    }

    /// A step that gives a symbol the value of a size.
    pub fn define(symbol: usize, size: Size) -> Self {
        Self::of_control(Control::Define { symbol, size }, Vec::new(), Vec::new())
    }

    /// A step whose outputs are constants that `make` works out from the symbols, each time that the step is planned.
    pub fn derive(
        outputs: impl IntoIterator<Item = impl Into<String>>,
        make: impl Fn(&[i64]) -> Result<Vec<Constant>> + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self::of_control(Control::Derive(Box::new(make)), Vec::new(), names(outputs))
    }

    pub(super) fn check_control(&self, control: &Control, exists: &dyn Fn(&str) -> Result<()>) -> Result<(), Mistake> {
        self.inputs.iter().try_for_each(|name| exists(name)).map_err(at(&["inputs"]))?;
        let refuse = |message: String| Err((Vec::new(), Error::new(message)));
        let (flags, carried) = match control {
            Control::Branch(_) => (1, 1),
            Control::Loop { carried, .. } => (0, *carried),
            _ => return Ok(()),
        };
        if !(1..=self.inputs.len()).contains(&carried) {
            return refuse("its first input must be a flag, and a loop's body must give the next one".into());
        }
        let needed = [self.inputs.len() - flags, self.outputs.len()];
        let mut counts = control.bodies().iter().map(|body| [body.inputs.len(), body.outputs.len()]);
        match counts.find(|&counts| counts != needed) {
            Some([inputs, outputs]) => refuse(format!(
                "a body must have {} inputs and {} outputs, not {inputs} and {outputs}",
                needed[0], needed[1]
            )),
            None => Ok(()),
        }
    }
}
