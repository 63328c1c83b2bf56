//! The way from a file to a program for one set of input shapes.

use crate::{
    Options, Port,
    evaluator::Evaluator,
    file::{ModelFile, Provenance},
    graph::Graph,
    lower::Lowering,
    network::Network,
    passes::{self, Chooser},
};
use tilerun::{DefaultFloatMode, Engine, ProgramBuilder};
use tilerun_model::{Outline, Result, Target};

/// A loaded model, and all that its plans share.
pub struct Planner {
    pub network: Network,
    pub evaluator: Evaluator,
    pub options: Options,
    pub provenance: Provenance,
    chooser: Chooser,
}

impl Planner {
    pub fn new(file: &ModelFile, engine: &Engine, target: Target, options: &Options) -> Result<Self> {
        let _mode = DefaultFloatMode::enter();
        let evaluator = Evaluator::new(engine, target)?;
        let network = Network::load(file, &evaluator, options)?;
        let chooser = Chooser::new(options.weights, network.inputs.iter().all(Port::has_fixed_shape));
        let provenance = file.storage.provenance()?;
        Ok(Self { network, evaluator, options: options.clone(), provenance, chooser })
    }

    /// The program for inputs that fit the model's required ones, in their order.
    pub fn program(&self, inputs: &[Outline]) -> Result<ProgramBuilder> {
        self.program_of(&self.required(inputs))
    }

    /// The program for all the required inputs and any of the optional ones. It has each under its own name.
    pub fn program_of(&self, inputs: &[(&Port, &Outline)]) -> Result<ProgramBuilder> {
        let _mode = DefaultFloatMode::enter();
        let named = named(inputs);
        let lowering = self.lowering(&named);
        let graph = self.optimise(self.network.expand(inputs, &self.evaluator)?, lowering)?;
        self.evaluator.finish_plan();
        self.chooser.finish_plan();
        lowering.program(&graph)
    }

    pub fn required<'a>(&'a self, inputs: &'a [Outline]) -> Vec<(&'a Port, &'a Outline)> {
        self.network.inputs.iter().zip(inputs).collect()
    }

    pub fn lowering<'a>(&'a self, inputs: &'a [(String, Outline)]) -> Lowering<'a> {
        Lowering { target: &self.evaluator.target, inputs, options: &self.options, runs_once: false }
    }

    pub fn optimise(&self, graph: Graph, lowering: Lowering) -> Result<Graph> {
        let graph = graph.without_dead_nodes().without_repeats();
        let graph = passes::fuse_layers(passes::use_integers(graph)?)?;
        let graph = passes::fuse_products(graph, &self.evaluator)?.without_repeats();
        let mut graph = passes::fold_constants(graph, &self.evaluator)?;
        if let Some(precision) = self.options.precision {
            graph = passes::set_precision(graph, precision)?;
        }
        Ok(passes::choose_sparsity(graph, &self.chooser, &self.evaluator, lowering)?.without_repeats())
    }
}

pub fn named(inputs: &[(&Port, &Outline)]) -> Vec<(String, Outline)> {
    inputs.iter().map(|&(port, outline)| (port.name.clone(), outline.clone())).collect()
}
