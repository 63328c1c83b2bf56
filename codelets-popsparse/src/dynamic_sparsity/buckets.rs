//! A sparse operand's buckets in the graph.

use super::{
    Params, Usage,
    cost::{self, Cost},
    encode::{Contents, EMPTY, overflow_words},
    layout::Tiled,
    plan::{Plan, X, Y, Z},
    planner,
    ring::{CONTROL_TILE, OverflowInfo},
};
use crate::problem::{Headroom, block_capacity, check_capacity};
use std::sync::{Arc, Mutex, PoisonError};
use tilerun_sdk::{DType, Element, Encoding, Graph, Part, Result, Sparse, Tensor, f16};

/// The variables that the host encodes an operand into. Steps with the same operand and cut share them.
#[derive(Clone, Copy)]
pub(crate) struct Buckets {
    pub plan: Plan,
    pub meta: Tiled,
    /// The input gradient's; the same as `meta` unless it has its own.
    pub transposed_meta: Tiled,
    pub overflow: OverflowInfo,
    sparse: Sparse,
    values: Values,
    /// For each block of the pattern, its place in the buckets.
    places: Tensor,
}

#[derive(Clone, Copy)]
enum Values {
    /// The operand is an input of the program, so the host puts its values in the buckets.
    Encoded(Tiled),
    /// The operand is a step's result. `sources` has, for each place in the buckets, a row of `rows`.
    Computed { rows: Tensor, sources: Tensor },
}

impl Params {
    /// The problem of a sparse operand of the graph, with the default precision.
    pub(crate) fn of(graph: &Graph, sparse: &Sparse, usage: Usage, batch: usize, headroom: &Headroom) -> Self {
        let pattern = graph.pattern(sparse);
        let &Headroom { max_density, meta_info_oversize, layer } = headroom;
        let usage = layer.map_or(usage, |shared_buckets| Usage::Layer { shared_buckets });
        let block = pattern.block();
        let dtype = sparse.dtype();
        Self { block, dtype, meta_info_oversize, ..Self::new(usage, pattern.shape(), batch, max_density) }
    }
}

const IF_OVERFULL: &str = "The rest spills to other tiles' buckets, which then have to travel round the chip. A larger \
                           `max_density` makes room, and popsparse.static_matmul deals any pattern evenly.";

impl Buckets {
    /// Those of the best plan for a product or a layer.
    pub(super) fn planned(graph: &mut Graph, sparse: &Sparse, params: &Params) -> Result<Self> {
        let plan = graph.memo(&("product", params.key()), |graph| planner::search(params, graph.target()))?;
        let target = graph.target();
        Self::shared(graph, sparse, "product", plan, |plan| {
            planner::fills_tiles(plan).then(|| cost::passes(plan, target))
        })
    }

    /// Buckets for the plan `best`, unless an earlier step of this `kind` has some that serve nearly as well. `assess`
    /// gives a plan's cost, if it can be used.
    pub fn shared(
        graph: &mut Graph,
        sparse: &Sparse,
        kind: &'static str,
        best: Plan,
        assess: impl Fn(&mut Plan) -> Option<Cost>,
    ) -> Result<Self> {
        let pattern = graph.pattern(sparse);
        let params = best.params;
        check_capacity(pattern.grid(), pattern.block_count(), params.max_density)?;
        let buckets = graph.memo(&(kind, sparse.key(), params.key()), |graph| {
            // The operand and these decide what the buckets of a cut hold.
            let key =
                (kind, sparse.key(), params.usage, [params.max_density, params.meta_info_oversize].map(f64::to_bits));
            let known: Arc<Mutex<Vec<Self>>> = graph.memo(&key, |_| Ok(Arc::default()))?;
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            let cuts = known.iter().map(|buckets| buckets.plan.parts);
            let plan = planner::reuse(best, graph.target(), cuts, assess);
            if let Some(buckets) = known.iter().find(|buckets| buckets.plan.parts == plan.parts) {
                return Ok(Self { plan, ..*buckets });
            }
            let buckets = Self::encoded(graph, *sparse, plan);
            known.push(buckets);
            Ok(buckets)
        })?;
        let [rows, columns] = if params.usage == Usage::DenseSparse { [Y, X] } else { [X, Y] };
        graph.describe_partition(sparse, &buckets.plan.cuts(rows), &buckets.plan.cuts(columns));
        let plan = &buckets.plan;
        let partitions = buckets.plan.places().filter(|place| place[Z] == 0);
        let room = plan.parts[Z] * plan.bucket_values();
        let part = |place| Part::new(plan.range(rows, place), plan.range(columns, place)).with_room(room);
        graph.describe_parts(sparse, &partitions.map(part).collect::<Vec<_>>(), IF_OVERFULL);
        Ok(buckets)
    }

    fn encoded(graph: &mut Graph, sparse: Sparse, plan: Plan) -> Self {
        let params = plan.params;
        let size = plan.bucket;
        let meta = Tiled::new(graph, &plan, "meta-information", DType::Ushort, &[size.meta_info_words]);
        let overflow = graph.variable("overflow info", DType::Ushort, &[overflow_words(&plan)]);
        graph.map(&overflow, CONTROL_TILE);
        let places = graph.variable("places", DType::Uint, &[block_capacity(params.grid(), params.max_density)]);
        let values = match sparse.values() {
            None => Values::Encoded(new_values(graph, &plan, "bucket values")),
            Some(rows) => Values::Computed {
                rows,
                sources: graph.variable("sources", DType::Uint, &[plan.tiles() * size.blocks]),
            },
        };
        let (Values::Encoded(Tiled(filled)) | Values::Computed { sources: filled, .. }) = values;
        let mut outputs = vec![meta.0, overflow, places, filled];
        let mut transposed_meta = meta;
        if params.has_transposed_meta() {
            let words = size.grad_input_meta_info_words;
            transposed_meta = Tiled::new(graph, &plan, "transposed meta-information", DType::Ushort, &[words]);
            outputs.push(transposed_meta.0);
        }
        graph.encode(&sparse, &outputs, move |encoding| {
            let contents = Contents::new(&plan, encoding.pattern())?;
            set(encoding, 0, &contents.meta);
            set(encoding, 1, &contents.overflow);
            if let Some(places) = encoding.output(2) {
                places.fill(EMPTY);
                let held = (0..).zip(&contents.sources).filter(|&(_, &source)| source != EMPTY);
                held.for_each(|(place, &source)| places[source as usize] = place);
            }
            match filled.dtype() {
                DType::Float => scatter::<f32>(encoding, 3, &plan, &contents),
                DType::Half => scatter::<f16>(encoding, 3, &plan, &contents),
                _ => set(encoding, 3, &contents.sources),
            }
            if params.has_transposed_meta() {
                set(encoding, 4, &contents.transposed_meta);
            }
            Ok(())
        });
        Self { plan, meta, transposed_meta, overflow: OverflowInfo(overflow), sparse, values, places }
    }

    /// The buckets' values. The first step to ask for those of an earlier step's result pays to bring them there.
    pub fn values(&self, graph: &mut Graph) -> Result<Tiled> {
        let plan = &self.plan;
        match self.values {
            Values::Encoded(values) => Ok(values),
            Values::Computed { rows, sources } => graph.memo(&("bucket values", sources), |graph| {
                let values = new_values(graph, plan, "bucket values");
                graph.copy_rows("fill buckets", &rows, &sources, &self.as_rows(values));
                let transposed = plan.params.usage == Usage::DenseSparse;
                Ok(if transposed { self.transpose_blocks(graph, values) } else { values })
            }),
        }
    }

    /// The values with each block transposed.
    pub(super) fn transpose_blocks(&self, graph: &mut Graph, values: Tiled) -> Tiled {
        let plan = &self.plan;
        let side = self.plan.params.block;
        if side == 1 {
            return values;
        }
        let transposed = new_values(graph, plan, "transposed blocks");
        let set = graph.compute_set("transpose blocks");
        let vertex = format!("popops::Transpose<{}>", plan.params.dtype);
        for place in plan.places() {
            let [from, to] =
                [values, transposed].map(|values| values.at(place).reshape(&[plan.bucket.blocks, side, side]));
            graph.vertex(set, plan.tile(place), &vertex).tensor("from", &from).tensor("to", &to).add();
        }
        graph.execute(set);
        transposed
    }

    /// Makes values in the buckets' order those of a sparse result: of the operand's type, in the pattern's order.
    pub fn result(&self, graph: &mut Graph, name: &str, values: Tiled) -> Tensor {
        let Params { dtype, block, .. } = self.plan.params;
        let values = if values.0.dtype() == dtype { values } else { values.cast(graph, &self.plan, "cast", dtype) };
        let result = graph.variable(name, dtype, &[self.places.len(), block * block]);
        graph.copy_rows("to pattern order", &self.as_rows(values), &self.places, &result);
        result
    }

    fn as_rows(&self, values: Tiled) -> Tensor {
        values.0.reshape(&[self.plan.tiles() * self.plan.bucket.blocks, self.plan.params.block.pow(2)])
    }

    /// Describes the step in the summary. `how` follows the partition and the buckets' size.
    pub fn describe(&self, graph: &mut Graph, how: &str, flops: f64) {
        let [x, y, z] = self.plan.parts;
        let blocks = self.plan.bucket.blocks;
        let unit = if self.plan.params.block == 1 { "non-zeros" } else { "blocks" };
        graph.describe_plan(&format!("dynamic: {x}x{y}x{z} tiles, buckets of {blocks} {unit}{how}"), flops);
    }

    /// A multiplication and an addition for each stored value and each element of the batch.
    pub(super) fn product_flops(&self, graph: &Graph) -> f64 {
        2.0 * graph.pattern(&self.sparse).value_count() as f64 * self.plan.params.batch as f64
    }
}

fn new_values(graph: &mut Graph, plan: &Plan, name: &str) -> Tiled {
    Tiled::new(graph, plan, name, plan.params.dtype, &[plan.bucket_values()])
}

fn set<T: Element>(encoding: &mut Encoding, output: usize, elements: &[T]) {
    if let Some(output) = encoding.output(output) {
        output.copy_from_slice(elements);
    }
}

fn scatter<T: Element>(encoding: &mut Encoding, output: usize, plan: &Plan, contents: &Contents) {
    if let (Some(values), Some(buckets)) = (encoding.values::<T>(), encoding.output(output)) {
        contents.scatter(plan, values, buckets);
    }
}
