//! Finds the nodes that no run could get past, such as one with a mode or a type that its operator does not take.
//!
//! Only expanding a node shows that, and a node may also fail because of the sizes that it is tried with, or because
//! they are open. So a failure counts only if it comes in the same words with open sizes and with numbers in their place.

use crate::{
    Dim, Port,
    network::{Block, Layer, Scope},
    operators::{Attribute, Expansion, boundary},
    planner::ModelPlanner,
    support::Refusals,
    text::printable,
};
use std::collections::HashSet;
use tilerun::DefaultFloatMode;
use tilerun_graph::{Graph, OpGraph, Sizes};
use tilerun_model::{Error, ErrorKind, Fact, Result, Size};

/// Sizes of 1 fit together in nearly any model, but convolutions need larger ones.
const TRIED_SIZES: [usize; 2] = [1, 32];

/// Refuses a model in one error that names all that is unsupported. If it `is_prepared`, its steps have been made, so
/// only a side of a branch can still fail.
pub fn check(planner: &ModelPlanner, is_prepared: bool) -> Result<()> {
    if is_prepared && !planner.network.main.layers.iter().any(is_branch) {
        return Ok(());
    }
    let unsupported = unsupported(planner, is_prepared)?;
    if unsupported.is_empty() {
        return Ok(());
    }
    let message = format!("it needs what is not supported: {}", unsupported.join("; "));
    Err(Error::new(message).with_kind(ErrorKind::Unsupported))
}

/// Each unsupported thing, and where it is.
pub fn unsupported(planner: &ModelPlanner, is_prepared: bool) -> Result<Vec<String>> {
    let listed = &planner.network.unsupported;
    let expands_bodies = !is_prepared && listed.is_empty();
    let rehearse = |shapes| Rehearsal::failures(planner, shapes, expands_bodies);
    let mut suspects = rehearse(Shapes::Declared)?;
    if !suspects.is_empty() && !planner.context.has_fixed_shapes {
        let mut confirmed = HashSet::new();
        for size in TRIED_SIZES {
            confirmed.extend(rehearse(Shapes::Filled(size))?.into_iter().map(|suspect| suspect.failure));
        }
        suspects.retain(|suspect| confirmed.contains(&suspect.failure));
    }
    // A side that is wrong only for the declared sizes may be one that is never taken.
    if suspects.iter().any(|suspect| suspect.is_conditional) {
        let confirmed: HashSet<_> = rehearse(Shapes::Open)?.into_iter().map(|suspect| suspect.failure).collect();
        suspects.retain(|suspect| !suspect.is_conditional || confirmed.contains(&suspect.failure));
    }
    let mut refusals = Refusals::default();
    for Suspect { failure, .. } in suspects {
        refusals.add(printable(&failure.cause), failure.kind, failure.name);
    }
    Ok([listed.clone(), refusals.into_lines()].concat())
}

/// The inputs' shapes in one rehearsal.
#[derive(Clone, Copy)]
enum Shapes {
    Declared,
    /// As declared, with this number for each open size.
    Filled(usize),
    /// Even the sizes that the model fixes are open.
    Open,
}

impl Shapes {
    fn of(self, port: &Port, sizes: &Sizes) -> Option<Fact> {
        let size = |dim: &Dim| match (self, dim) {
            (Self::Declared | Self::Filled(_), &Dim::Size(size)) | (Self::Filled(size), _) => Size::from(size),
            _ => sizes.given(),
        };
        Some(Fact::new(port.dtype(), port.shape.as_ref()?.iter().map(size)))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Failure<'a> {
    /// A node or a port.
    kind: &'static str,
    name: &'a str,
    cause: String,
}

struct Suspect<'a> {
    failure: Failure<'a>,
    /// Whether it is on a side of a branch that a run need not take.
    is_conditional: bool,
}

/// An expansion that goes on after a failure, with the nodes that do not depend on it.
struct Rehearsal<'a> {
    graph: Graph<'a>,
    expansion: Expansion<'a>,
    /// Whether branches and loops are made whole, which takes their bodies through the passes.
    expands_bodies: bool,
    suspects: Vec<Suspect<'a>>,
}

impl<'a> Rehearsal<'a> {
    fn failures(planner: &'a ModelPlanner, shapes: Shapes, expands_bodies: bool) -> Result<Vec<Suspect<'a>>> {
        let _mode = DefaultFloatMode::enter();
        let network = &planner.network;
        let mut graph = Graph::new(&planner.context, &Sizes::default());
        let mut scope = Scope::new();
        for (number, port) in network.inputs.iter().enumerate() {
            if let Some(fact) = shapes.of(port, graph.sizes()) {
                let given = graph.input(number, fact);
                scope.extend(boundary::input(&mut graph, given, port.element).map(|input| (port.name.as_str(), input)));
            }
        }
        let expansion = network.expansion(&planner.options);
        let mut this = Self { graph, expansion, expands_bodies, suspects: Vec::new() };
        this.block(&network.main, &mut scope, false)?;
        for port in &network.outputs {
            if let Some(Err(error)) =
                scope.get(&*port.name).map(|&result| boundary::output(&mut this.graph, result, port))
            {
                this.note(error, "output", &port.name, false)?;
            }
        }
        Ok(this.suspects)
    }

    fn block(&mut self, block: &'a Block, scope: &mut Scope<'a>, is_conditional: bool) -> Result<()> {
        block.add_weights(&mut self.graph, scope)?;
        for layer in &block.layers {
            if layer.inputs.iter().chain(&layer.captures).all(|name| name.is_empty() || scope.contains_key(&**name)) {
                self.layer(layer, scope, is_conditional)?;
            }
        }
        Ok(())
    }

    fn layer(&mut self, layer: &'a Layer, scope: &mut Scope<'a>, is_conditional: bool) -> Result<()> {
        let earlier_suspects = self.suspects.len();
        let flag = layer.inputs.first().and_then(|name| scope.get(&**name).copied()).filter(|_| is_branch(layer));
        // A branch keeps quiet about a side that fails, until that side is taken.
        if let Some(flag) = flag {
            let taken = self.graph.number(flag).map(|flag| if flag == 0.0 { "else_branch" } else { "then_branch" });
            for (_, body) in bodies(layer).filter(|&(side, _)| taken.is_none_or(|taken| taken == side)) {
                let mut inner = layer.captures.iter().map(|name| (name.as_str(), scope[&**name])).collect();
                self.block(body, &mut inner, is_conditional || taken.is_none())?;
            }
        }
        let is_doubtful = match flag {
            Some(flag) if self.graph.needs_values(flag) => holds_choice_of_rank(layer),
            _ => may_choose_rank(layer),
        };
        let is_left_out = self.suspects.len() > earlier_suspects
            || is_doubtful && !self.graph.sizes().are_fixed()
            || !self.expands_bodies && bodies(layer).next().is_some();
        if !is_left_out && let Err(error) = layer.expand(&mut self.graph, scope, &self.expansion) {
            let is_decided_by_a_run = !self.expansion.wanted_inputs.take().is_empty();
            if !is_decided_by_a_run {
                self.note(error.at(format_args!("`{}`", layer.action.name)), "node", &layer.name, is_conditional)?;
            }
        }
        Ok(())
    }

    fn note(&mut self, error: Error, kind: &'static str, name: &'a str, is_conditional: bool) -> Result<()> {
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::UnknownName | ErrorKind::Unsupported => {
                self.suspects
                    .push(Suspect { failure: Failure { kind, name, cause: error.to_string() }, is_conditional });
            }
            ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        Ok(())
    }
}

fn is_branch(layer: &Layer) -> bool {
    layer.action.name == "If"
}

/// Each with its attribute's name.
fn bodies(layer: &Layer) -> impl Iterator<Item = (&str, &Block)> {
    layer.attributes.0.iter().filter_map(|(name, attribute)| match attribute {
        Attribute::Graph(body) => Some((name.as_str(), body)),
        _ => None,
    })
}

/// Whether the sizes may decide how many dimensions its results have. Then what follows it could fail in the same words
/// for all the sizes that are tried, and still run with others.
fn may_choose_rank(layer: &Layer) -> bool {
    let has_axes = layer.inputs.get(1).is_some_and(|name| !name.is_empty())
        || layer.attributes.ints("axes").is_ok_and(|axes| axes.is_some_and(|axes| !axes.is_empty()));
    is_branch(layer) || layer.action.name == "Squeeze" && !has_axes || holds_choice_of_rank(layer)
}

fn holds_choice_of_rank(layer: &Layer) -> bool {
    bodies(layer).flat_map(|(_, body)| &body.layers).any(may_choose_rank)
}
