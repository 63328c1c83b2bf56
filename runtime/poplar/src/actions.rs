//! Programs.

use crate::boundary::{Handle, Text, functions, handle, list};
use tilerun::explicit::{Action, ComputeSet, Tensor};

#[unsafe(no_mangle)]
pub extern "C" fn tr_action_free(_: Handle<Action>) {}

functions! {
    fn tr_sequence(actions: *const &Action, count: usize) -> Handle<Action> {
        // SAFETY: the crate's rule.
        Ok(handle(Action::sequence(unsafe { list(actions, count) }.iter().copied().cloned())))
    }

    fn tr_execute(set: usize) -> Handle<Action> {
        Ok(handle(Action::execute(ComputeSet(set))))
    }

    fn tr_copy(from: &Tensor, to: &Tensor) -> Handle<Action> {
        Action::copy(from, to).map(handle)
    }

    fn tr_deliver(result: &Tensor, to: &Tensor) -> Handle<Action> {
        Action::deliver(result, to).map(handle)
    }

    fn tr_repeat(count: u64, body: &Action) -> Handle<Action> {
        Ok(handle(Action::repeat(count, body.clone())))
    }

    fn tr_while(before: &Action, flag: &Tensor, equals: Option<&i64>, body: &Action) -> Handle<Action> {
        Action::repeat_while(before.clone(), flag, equals.copied(), body.clone()).map(handle)
    }

    fn tr_branch(flag: &Tensor, equals: Option<&i64>, taken: &Action, other: &Action) -> Handle<Action> {
        Action::branch(flag, equals.copied(), taken.clone(), other.clone()).map(handle)
    }

    fn tr_receive(stream: usize, name: Text, to: &Tensor) -> Handle<Action> {
        Ok(handle(Action::receive(stream, &name.get(), to)))
    }

    fn tr_send(stream: usize, name: Text, from: &Tensor) -> Handle<Action> {
        Ok(handle(Action::send(from, stream, &name.get())))
    }

    fn tr_time(body: Option<&Action>, to: &Tensor) -> Handle<Action> {
        Action::time(body.cloned(), to).map(handle)
    }

    fn tr_discard(tensor: &Tensor) -> Handle<Action> {
        Ok(handle(Action::discard(tensor)))
    }

    fn tr_fail(message: Text) -> Handle<Action> {
        Ok(handle(Action::fail(&message.get())))
    }
}
