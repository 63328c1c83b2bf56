//! The way from a file to a program for one set of input shapes.
//!
//! On the host, a model is prepared once for a whole family of shapes, whose sizes are open. Shapes that break what was
//! assumed of those get a family in which sizes of 1 are fixed too. If that fails as well, they are prepared alone.

use crate::{
    Dim, Options, Port, Weights,
    decided::Decided,
    file::{ModelFile, Provenance},
    network::Network,
    precision::set_precision,
    rehearsal, shape_arithmetic,
};
use serde_json::json;
use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};
use tilerun::{DefaultFloatMode, Engine, ForkSafeLock, Program, ProgramBuilder};
use tilerun_graph::{Context, Graph, Prepared, Setting, Sizes, Sparsity};
use tilerun_model::{Array, DType, ErrorKind, Fact, Outline, Result, Size, Target};

/// The families whose steps a model keeps.
const FAMILIES: usize = 8;

/// A loaded model, and all that its plans share.
pub struct ModelPlanner {
    pub network: Network,
    pub context: Context,
    pub options: Options,
    pub provenance: Provenance,
    /// The last that was used comes last. One that cannot be prepared has no steps.
    families: ForkSafeLock<Vec<(Family, Option<Arc<Prepared>>)>>,
    /// The inputs whose values an operator has been found to need.
    deciding: ForkSafeLock<BTreeSet<String>>,
}

/// Inputs that differ only in some sizes.
#[derive(Clone, PartialEq)]
struct Family {
    members: Vec<Member>,
    decided: Decided,
}

#[derive(Clone, PartialEq)]
struct Member {
    name: String,
    dtype: DType,
    is_sparse: bool,
    shape: Vec<Extent>,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Fixed(usize),
    /// Those of one number are equal.
    Open(usize),
}

impl ModelPlanner {
    pub fn new(file: &ModelFile, engine: &Engine, target: Target, options: &Options) -> Result<Self> {
        let planner = Self::of_supported_part(file, engine, target, options)?;
        if !planner.network.unsupported.is_empty() {
            rehearsal::check(&planner, false)?;
        }
        Ok(planner)
    }

    /// If anything is unsupported, it serves only for a rehearsal.
    pub fn of_supported_part(file: &ModelFile, engine: &Engine, target: Target, options: &Options) -> Result<Self> {
        const PRODUCTS: &[&str] =
            &["poplin.matmul", "poplin.conv1d", "poplin.conv2d", "popsparse.static_matmul", "popsparse.conv2d"];
        const QUANTISED_PRODUCTS: &[&str] = &["poplin.quantised_matmul", "poplin.quantised_conv2d"];

        let _mode = DefaultFloatMode::enter();
        let mut context = Context::new(engine, target)?;
        let network = Network::load(file, &context, options)?;
        context.has_fixed_shapes = network.inputs.iter().all(Port::has_fixed_shape);
        context.identity = shape_arithmetic::work_out;
        context.sparsity = match options.weights {
            Weights::Auto => Sparsity::Cheaper,
            Weights::Dense => Sparsity::Never,
            Weights::Sparse => Sparsity::Always,
        };
        context.settings = vec![
            Setting { ops: PRODUCTS, option: "partials", value: json!(options.partials) },
            Setting { ops: QUANTISED_PRODUCTS, option: "weights", value: json!(options.weights) },
        ];
        let provenance = file.storage.provenance()?;
        Ok(Self {
            network,
            context,
            options: options.clone(),
            provenance,
            families: ForkSafeLock::default(),
            deciding: ForkSafeLock::default(),
        })
    }

    /// Prepares the family that the model declares, and returns whether it could.
    pub fn prepare_declared(&self) -> Result<bool> {
        /// A size that no family fixes.
        const ANY: usize = 2;

        let declared = |port: &Port| {
            let size = |dim: &Dim| if let Dim::Size(size) = dim { *size } else { ANY };
            Outline::dense(port.dtype(), &port.shape.as_ref()?.iter().map(size).collect::<Vec<_>>()).ok()
        };
        let outlines = self.network.inputs.iter().map(declared).collect::<Option<Vec<_>>>();
        let Some(outlines) = outlines.filter(|_| self.has_families()) else { return Ok(false) };
        let inputs = self.required(&outlines);
        self.prepared(&inputs, Family::of(&inputs, &Decided::default(), 1)).map(|prepared| prepared.is_some())
    }

    /// A chip's choices depend on the sizes.
    fn has_families(&self) -> bool {
        self.context.target().is_host()
    }

    pub fn required<'a>(&'a self, inputs: &'a [Outline]) -> Vec<(&'a Port, &'a Outline)> {
        self.network.inputs.iter().zip(inputs).collect()
    }

    /// Those of a run's inputs that are so far known to decide its steps. A plan that fails may show that more do.
    pub fn decided(&self, given: &[(&str, &Array)]) -> Decided {
        let value = |name: &String| Some((name.clone(), given.iter().find(|(known, _)| known == name)?.1.clone()));
        Decided(self.deciding.with(|deciding| deciding.iter().filter_map(value).collect()))
    }

    /// The program for all the required inputs and any of the optional ones. It has each under its own name.
    pub fn compile(&self, inputs: &[(&Port, &Outline)], decided: &Decided) -> Result<Program> {
        self.compile_in_family(inputs, decided)?
            .map_or_else(|| self.context.engine().compile(&self.program(inputs, decided)?), Ok)
    }

    /// The program, if a family's steps serve for these inputs.
    pub fn compile_in_family(&self, inputs: &[(&Port, &Outline)], decided: &Decided) -> Result<Option<Program>> {
        let outlines: Vec<_> = inputs.iter().map(|&(_, outline)| outline.clone()).collect();
        for least_open in [1, 2].into_iter().filter(|_| self.has_families()) {
            let prepared = self.prepared(inputs, Family::of(inputs, decided, least_open))?;
            if let Some(outcome) = prepared.and_then(|prepared| prepared.compile(&outlines))
                && let Some(program) = unless_fatal(outcome)?
            {
                return Ok(Some(program));
            }
        }
        Ok(None)
    }

    /// The steps for just these inputs.
    pub fn program(&self, inputs: &[(&Port, &Outline)], decided: &Decided) -> Result<ProgramBuilder> {
        let _mode = DefaultFloatMode::enter();
        let facts: Vec<_> = inputs.iter().map(|&(port, outline)| (port, Fact::from(outline))).collect();
        let (names, outlines): (Vec<_>, Vec<_>) =
            inputs.iter().map(|&(port, outline)| (port.name.clone(), outline.clone())).unzip();
        self.graph(&Sizes::default(), &facts, decided)?.program(&names, &outlines)
    }

    fn graph(&self, sizes: &Sizes, inputs: &[(&Port, Fact)], decided: &Decided) -> Result<Graph<'_>> {
        let mut graph = Graph::new(&self.context, sizes);
        let expansion = self.network.expansion(&self.options);
        let outcome = self.network.expand(&mut graph, inputs, decided, &expansion);
        let wanted = expansion.wanted_inputs.take().into_iter().map(|number| inputs[number].0.name.clone());
        self.deciding.with(|deciding| deciding.extend(wanted));
        outcome?;
        run_passes(graph, &self.options)
    }

    fn prepared(&self, inputs: &[(&Port, &Outline)], family: Family) -> Result<Option<Arc<Prepared>>> {
        let known = self.families.with(|families| {
            let place = families.iter().rposition(|(known, _)| *known == family)?;
            families[place..].rotate_left(1);
            families.last().map(|(_, prepared)| prepared.clone())
        });
        if let Some(prepared) = known {
            return Ok(prepared);
        }
        let prepared = unless_fatal(self.prepare(inputs, &family))?.map(Arc::new);
        let _dropped_unlocked = self.families.with(|families| {
            families.push((family, prepared.clone()));
            (families.len() > FAMILIES).then(|| families.remove(0))
        });
        Ok(prepared)
    }

    fn prepare(&self, inputs: &[(&Port, &Outline)], family: &Family) -> Result<Prepared> {
        let _mode = DefaultFloatMode::enter();
        let sizes = Sizes::default();
        let facts = family.facts(&sizes);
        let names: Vec<_> = family.members.iter().map(|member| member.name.clone()).collect();
        let ports = inputs.iter().map(|&(port, _)| port);
        self.graph(&sizes, &ports.zip(facts.iter().cloned()).collect::<Vec<_>>(), &family.decided)?
            .prepare(&names, &facts)
    }
}

pub fn run_passes<'a>(graph: Graph<'a>, options: &Options) -> Result<Graph<'a>> {
    let mut graph = graph.fuse()?.fold()?;
    if let Some(precision) = options.precision {
        graph = set_precision(graph, precision)?;
    }
    graph.choose_sparsity()
}

/// A family's failure says nothing of its members, unless the machine or the user caused it.
fn unless_fatal<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::OutOfMemory) => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

impl Family {
    /// That in which each size from `least_open` up is open, unless its port fixes it. Sizes are taken to be equal if
    /// they have one name and, here, one value.
    fn of(inputs: &[(&Port, &Outline)], decided: &Decided, least_open: usize) -> Self {
        let mut named = HashMap::new();
        let mut count = 0;
        let mut members = Vec::with_capacity(inputs.len());
        for &(port, outline) in inputs {
            let extent = |(axis, &size): (usize, &usize)| {
                count += 1;
                match port.shape.as_ref().map(|dims| &dims[axis]) {
                    _ if size < least_open => Extent::Fixed(size),
                    Some(Dim::Size(_)) => Extent::Fixed(size),
                    Some(Dim::Named(name)) => Extent::Open(*named.entry((name, size)).or_insert(count)),
                    Some(Dim::Unknown) | None => Extent::Open(count),
                }
            };
            let shape = outline.shape().iter().enumerate().map(extent).collect();
            let is_sparse = outline.pattern().is_some();
            members.push(Member { name: port.name.clone(), dtype: outline.dtype(), is_sparse, shape });
        }
        Self { members, decided: decided.clone() }
    }

    fn facts(&self, sizes: &Sizes) -> Vec<Fact> {
        let mut symbols = HashMap::new();
        let mut size = |extent: &Extent| match *extent {
            Extent::Fixed(size) => Size::from(size),
            Extent::Open(number) => symbols.entry(number).or_insert_with(|| sizes.given()).clone(),
        };
        let fact = |member: &Member| {
            let mut fact = Fact::new(member.dtype, member.shape.iter().map(&mut size));
            fact.is_sparse = member.is_sparse;
            fact
        };
        self.members.iter().map(fact).collect()
    }
}
