//! The graph of a product: distribution, propagation and reduction.

use super::{
    Params, Usage,
    buckets::Buckets,
    layout::{Shares, Tiled, part, spread},
    plan::{Place, Plan, X, Y, Z},
    ring::{Direction, Ring},
    vertices::block::BlockType,
};
use crate::{
    lay_out::Subject,
    problem::{Headroom, Product},
};
use tilerun_sdk::{ComputeSet, Graph, Result, Tensor};

pub(crate) fn plan_product(graph: &mut Graph, product: &Product, headroom: &Headroom) -> Result<()> {
    let Product { sparse, transposed, dense, result, partials, available_memory, .. } = *product;
    let usage = if transposed { Usage::DenseSparse } else { Usage::SparseDense };
    let params = Params { partials, available_memory, ..Params::of(graph, &sparse, usage, dense.shape()[1], headroom) };
    let buckets = Buckets::planned(graph, &sparse, &params)?;
    buckets.describe(graph, "", buckets.product_flops(graph));

    let plan = &buckets.plan;
    let values = buckets.values(graph)?;
    let (axis, meta, values) = if transposed && params.is_layer() {
        (Y, buckets.transposed_meta, buckets.transpose_blocks(graph, values))
    } else {
        (X, buckets.meta, values)
    };
    spread(graph, plan, dense, 1 - axis);
    let vertex = match params.block {
        1 => plan.family(axis).vertex(params.dtype),
        _ => BlockType::of_problem(&params).product_vertex(axis == Y),
    };
    let partials = Tiled::new(graph, plan, "partials", params.sums(), &[plan.part[axis], plan.part[Z]]);
    let received = Tiled::new(graph, plan, "dense operand", dense.dtype(), &[plan.part[1 - axis], plan.part[Z]]);
    let pass = Pass { plan, axis, vertex, meta, values, received, partials };

    let to_tile =
        |place| (plan.tile(place), [part(plan, dense, 1 - axis, place), pass.used(received, 1 - axis, place)]);
    Subject::Operand.lay_out(graph, plan.places().map(to_tile));
    pass.distribute(graph);
    if plan.partitions() > 1 {
        graph.branch(&buckets.overflow.spilled(), |graph| pass.propagate(graph, &buckets), |_| Ok(()))?;
    }
    pass.reduce(graph, result);
    Ok(())
}

struct Pass<'a> {
    plan: &'a Plan,
    /// The axis of the outputs.
    axis: usize,
    vertex: String,
    meta: Tiled,
    values: Tiled,
    /// Each tile's part of the dense operand.
    received: Tiled,
    partials: Tiled,
}

impl Pass<'_> {
    /// What a tile uses of its piece of a `[features, batch]` variable. The last parts may be shorter than the others.
    fn used(&self, matrix: Tiled, axis: usize, place: Place) -> Tensor {
        matrix.at(place).window(&[axis, Z].map(|axis| 0..self.plan.range(axis, place).len()))
    }

    fn multiply(&self, graph: &mut Graph, set: ComputeSet, place: Place, bucket: [Tensor; 2], first: bool) {
        let plan = self.plan;
        let [meta, values] = bucket;
        let dense = self.used(self.received, 1 - self.axis, place);
        let out = self.used(self.partials, self.axis, place);
        let outputs = out.shape()[0];
        let [dense, out] = [dense, out].map(|matrix| if plan.params.block == 1 { matrix } else { matrix.transpose() });
        (graph.vertex(set, plan.tile(place), &self.vertex))
            .tensor("meta", &meta)
            .tensor("values", &values)
            .tensor("dense", &dense)
            .tensor("out", &out)
            .scalar("id", plan.id(place))
            .scalar("zero", if first { outputs } else { 0 })
            .scalar("rearrange", false)
            .add();
    }

    /// Every tile multiplies all the buckets of its partition.
    fn distribute(&self, graph: &mut Graph) {
        let set = graph.compute_set("distribution");
        for place in self.plan.places() {
            self.multiply(graph, set, place, [self.meta, self.values].map(|all| all.along(Z, place)), true);
        }
        graph.execute(set);
    }

    /// Each tile keeps its part of the dense operand while the buckets go by.
    fn propagate(&self, graph: &mut Graph, buckets: &Buckets) -> Result<()> {
        let plan = self.plan;
        let first = [self.meta, self.values].map(|home| home.like(graph, plan, "first buffer"));
        let ring = Ring::new(graph, plan, "propagation", Direction::Forward, first, |graph, set, place, bucket| {
            self.multiply(graph, set, place, bucket, false);
        });
        ring.start(graph, &[(self.meta.0, first[0].0), (self.values.0, first[1].0)]);
        ring.propagate(graph, buckets.overflow)
    }

    /// Each tile sums its share of the outputs that it has partials for, and keeps that share of the result.
    fn reduce(&self, graph: &mut Graph, result: Tensor) {
        let plan = self.plan;
        let depth_axis = 1 - self.axis;
        let outgoing = self.partials.like(graph, plan, "outgoing partials");
        let on_tile = |place| (plan.tile(place), [self.partials, outgoing].map(|all| self.used(all, self.axis, place)));
        Subject::Partials.lay_out(graph, plan.places().map(on_tile));

        let set = graph.compute_set("reduction");
        let shares = Shares::new(plan, self.axis);
        let types = format!("<{},{}>", self.partials.0.dtype(), result.dtype());
        let cast = format!("popops::Cast{types}");
        let reduce = format!("popops::ReduceAdd{types}");
        for place in plan.places() {
            let tile = plan.tile(place);
            let outputs = part(plan, result, self.axis, place);
            let [rows, columns] = shares.of(place, outputs.shape());
            let out = outputs.window(&[rows.clone(), columns.clone()]);
            if out.is_empty() {
                continue;
            }
            graph.map(&out, tile);
            let partials = outgoing.along(depth_axis, place).slice(1, rows).slice(2, columns);
            match plan.parts[depth_axis] {
                1 => graph.vertex(set, tile, &cast).tensor("from", &partials.at(0, 0)).tensor("to", &out).add(),
                _ => graph.vertex(set, tile, &reduce).tensor("partials", &partials).tensor("out", &out).add(),
            }
        }
        graph.execute(set);
    }
}
