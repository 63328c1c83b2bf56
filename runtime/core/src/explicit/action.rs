//! What a graph's programs do.

use super::{ComputeSet, Tensor};
use crate::Result;
use std::sync::Arc;
use tilerun_model::ensure;

/// A part of a program. Clones share it.
#[derive(Clone)]
pub struct Action(pub(super) Arc<Kind>);

pub(super) enum Kind {
    Sequence(Vec<Action>),
    Execute(ComputeSet),
    Copy {
        from: Tensor,
        to: Tensor,
    },
    Deliver {
        result: Tensor,
        to: Tensor,
    },
    /// Of this graph, with this number.
    Call(u64, usize),
    Repeat(u64, Action),
    While {
        before: Action,
        test: Test,
        body: Action,
    },
    Branch {
        test: Test,
        taken: Action,
        other: Action,
    },
    Receive {
        stream: usize,
        name: String,
        to: Tensor,
    },
    Send {
        from: Tensor,
        stream: usize,
        name: String,
    },
    Time {
        body: Option<Action>,
        to: Tensor,
    },
    Discard(Tensor),
    Fail(String),
}

/// Whether an integer is not zero or, if a number is given, equals that.
pub(super) struct Test {
    pub flag: Tensor,
    pub equals: Option<i64>,
}

impl Test {
    fn new(flag: &Tensor, equals: Option<i64>) -> Result<Self> {
        let is_flag = flag.len() == 1 && flag.dtype().steers();
        ensure!(is_flag, "a loop or a branch needs one integer or bool, not {} {:?}", flag.dtype(), flag.shape());
        Ok(Self { flag: flag.clone(), equals })
    }
}

fn check_copy(from: &Tensor, to: &Tensor) -> Result<()> {
    let agree = from.dtype() == to.dtype() && from.len() == to.len();
    ensure!(agree, "cannot copy {} {:?} to {} {:?}", from.dtype(), from.shape(), to.dtype(), to.shape());
    Ok(())
}

impl From<Kind> for Action {
    fn from(kind: Kind) -> Self {
        Self(kind.into())
    }
}

impl Action {
    /// One after another. Neighbouring copies that do not depend on one another share an exchange.
    pub fn sequence(actions: impl IntoIterator<Item = Self>) -> Self {
        Kind::Sequence(actions.into_iter().collect()).into()
    }

    /// Runs all the vertices of a compute set.
    pub fn execute(set: ComputeSet) -> Self {
        Kind::Execute(set).into()
    }

    /// Copies the elements in row-major order. The shapes may differ, and the two may overlap.
    pub fn copy(from: &Tensor, to: &Tensor) -> Result<Self> {
        check_copy(from, to)?;
        Ok(Kind::Copy { from: from.clone(), to: to.clone() }.into())
    }

    /// Copies a call's result that has no other use, as if the op had written it to `to`. If the two lie on the same
    /// tiles, the copy takes no cycles and the result takes no memory.
    pub fn deliver(result: &Tensor, to: &Tensor) -> Result<Self> {
        check_copy(result, to)?;
        Ok(Kind::Deliver { result: result.clone(), to: to.clone() }.into())
    }

    /// Does `body` so many times.
    pub fn repeat(count: u64, body: Self) -> Self {
        Kind::Repeat(count, body).into()
    }

    /// Does `before` and then, as long as `flag` is not zero or `equals` the given number, `body` and `before` again.
    pub fn repeat_while(before: Self, flag: &Tensor, equals: Option<i64>, body: Self) -> Result<Self> {
        Ok(Kind::While { before, test: Test::new(flag, equals)?, body }.into())
    }

    /// Does `taken` if `flag` is not zero or `equals` the given number, and else `other`.
    pub fn branch(flag: &Tensor, equals: Option<i64>, taken: Self, other: Self) -> Result<Self> {
        Ok(Kind::Branch { test: Test::new(flag, equals)?, taken, other }.into())
    }

    /// Fills a tensor from one of the host's [`Streams`](super::Streams). Reports call it `name`.
    pub fn receive(stream: usize, name: &str, to: &Tensor) -> Self {
        Kind::Receive { stream, name: name.into(), to: to.clone() }.into()
    }

    /// Gives a tensor to one of the host's streams.
    pub fn send(from: &Tensor, stream: usize, name: &str) -> Self {
        Kind::Send { from: from.clone(), stream, name: name.into() }.into()
    }

    /// Sets the eight bytes of `to` to the cycles that `body` takes or, without one, to those of all runs so far.
    pub fn time(body: Option<Self>, to: &Tensor) -> Result<Self> {
        ensure!(to.len() * to.dtype().size() == size_of::<u64>(), "a count of cycles needs eight bytes");
        Ok(Kind::Time { body, to: to.clone() }.into())
    }

    /// Says that a tensor's content is not needed up to here, so that its memory can serve others until then.
    pub fn discard(tensor: &Tensor) -> Self {
        Kind::Discard(tensor.clone()).into()
    }

    /// Ends the run with an error.
    pub fn fail(message: &str) -> Self {
        Kind::Fail(message.into()).into()
    }
}
