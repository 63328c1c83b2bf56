//! Checks all of a body that needs no data, and gives its tensors numbers.

use super::{Action, Body, Resolved, ResolvedStep, Script, options::Call};
use crate::{Context, Engine, Result, SessionCache, Step, Target};
use std::{collections::HashMap, sync::Arc};
use tilerun_model::{ensure, limits, unknown_name};

/// Bodies are resolved, planned and run recursively, so their depth is bounded.
const DEEPEST_BODY: usize = 32;
/// Shapes whose plans a stage keeps.
const PLANS_OF_STAGE: usize = 16;

impl Engine {
    /// Checks every name in `body`, and makes it ready to be planned for `target` in any shapes.
    pub fn resolve(&self, body: &Body, target: Target) -> Result<Script> {
        target.check()?;
        Script::new(self, &target, body, "", 0)
    }
}

/// The tensors so far. A result may take over an earlier tensor's name.
#[derive(Default)]
struct Names {
    all: Vec<Arc<str>>,
    numbers: HashMap<Arc<str>, usize>,
}

impl Names {
    /// Returns whether the name is new.
    fn add(&mut self, name: &str) -> bool {
        let name = Arc::<str>::from(name);
        self.all.push(name.clone());
        self.numbers.insert(name, self.all.len() - 1).is_none()
    }

    fn find(&self, name: &str) -> Result<usize> {
        self.numbers.get(name).copied().ok_or_else(|| unknown_name("tensor", name, &self.all))
    }
}

impl Script {
    /// Errors about a step start with `place`.
    pub(super) fn new(engine: &Engine, target: &Target, body: &Body, place: &str, depth: usize) -> Result<Self> {
        let count = body.steps.len();
        ensure!(count <= limits::STEPS, "a program has at most {} steps, not {count}", limits::STEPS);
        ensure!(depth <= DEEPEST_BODY, "branches and loops nest at most {DEEPEST_BODY} deep");
        let mut names = Names::default();
        for name in body.inputs.iter().chain(body.constants.iter().map(|(name, _)| name)) {
            ensure!(names.add(name), "there are two inputs named `{name}`");
        }

        let mut calls = HashMap::new();
        let mut steps = Vec::with_capacity(count);
        for (number, step) in body.steps.iter().enumerate() {
            let checked = step.check(engine.plugins(), &|name| names.find(name).map(drop));
            let mut heading = checked.map_err(|(keys, error)| error.at(body.label(number, &keys)))?;
            heading.label = format!("{place}{}", body.label(number, &[]));
            let inputs = heading.inputs.iter().map(|name| names.find(name)).collect::<Result<_>>()?;
            let first = names.all.len();
            heading.outputs.iter().for_each(|name| _ = names.add(name));
            let inner = |body| Self::new(engine, target, body, "", depth + 1).context(|| &heading.label);
            let action = match &step.control {
                Some(control) => {
                    Action::Control(control.0.clone(), control.0.bodies().iter().map(inner).collect::<Result<_>>()?)
                }
                None => action_of(step, engine, &mut calls)?,
            };
            steps.push(ResolvedStep { heading: heading.into(), inputs, outputs: first..names.all.len(), action });
        }
        let output = |name: &String| {
            names.find(name).context(|| body.place(&["outputs".into(), name.as_str().into()]) + "outputs")
        };
        let outputs = body.outputs.iter().map(output).collect::<Result<Vec<_>>>()?;

        let mut last_readers = vec![None; names.all.len()];
        let lists = steps.iter().map(|step| &step.inputs).chain([&outputs]);
        for (reader, tensors) in lists.enumerate() {
            tensors.iter().for_each(|&tensor| last_readers[tensor] = Some(reader));
        }
        let mut calls: Vec<_> = calls.into_iter().collect();
        calls.sort_unstable_by_key(|&(_, number)| number);
        Ok(Self(Arc::new(Resolved {
            engine: engine.clone(),
            target: target.clone(),
            names: names.all,
            inputs: body.inputs.len(),
            constants: body.constants.iter().map(|(_, constant)| constant.clone()).collect(),
            calls: calls.into_iter().map(|(call, _)| call).collect(),
            steps,
            outputs,
            last_readers,
            drops_idle_steps: body.drops_idle_steps,
            stages: (0..=count).map(|_| SessionCache::new(PLANS_OF_STAGE)).collect(),
        })))
    }
}

fn action_of(step: &Step, engine: &Engine, calls: &mut HashMap<Call, usize>) -> Result<Action> {
    if step.as_model().is_some() {
        return Ok(Action::Model(step.clone().into()));
    }
    let Some((op, options)) = step.as_op().filter(|(op, _)| !engine.plugins().is_vertex(op)) else {
        return Ok(Action::Vertex(step.clone().into()));
    };
    let next = calls.len();
    Ok(Action::Op(*calls.entry(Call::new(engine.plugins().op(op)?.0, options)).or_insert(next)))
}
