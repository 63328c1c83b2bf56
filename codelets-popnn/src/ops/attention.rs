//! Attention. A tile takes some heads, or some queries of one. On a chip it may also take only some of the keys, which
//! spares exchange and memory but needs a second compute set to merge the results.

use super::common::{check_floats, dense, describe, ordered_like};
use crate::{
    costs::{self, HeadSizes},
    rules,
};
use schemars::JsonSchema;
use serde::Deserialize;
use std::ops::Range;
use tilerun_kernels::{
    pieces,
    rows::attention::{QUERY_BLOCK, STATISTICS},
};
use tilerun_sdk::{
    Context, DType, Fact, Graph, Op, Operand, Result, Rule, Target, Tensor, Traffic, bail, broadcast, ensure,
};

tilerun_sdk::register!(ops: Attention);

/// The share of a tile's memory that its operands and partial results should stay within.
const MEMORY_SHARE: f64 = 0.3;
/// The fewest tiles that share a box of heads, in the splits that are tried.
const TEAMS: [usize; 5] = [1, 2, 3, 4, 8];
/// Keys are cut at multiples of this, which is as many halves as an AMP unit holds.
const KEY_GRAIN: usize = 16;
/// The multiplications of a product that take the host as long as one addition of elements from memory.
const PRODUCTS_IN_AN_ADDITION: usize = 8;

/// softmax(`scale`·q·kᵀ + mask)·v, where q is [..., S, D], k is [..., T, D] and v is [..., T, E]. The mask may be left
/// out, and is broadcast to [..., S, T], as the leading axes are to one another. The scores are computed in float, a
/// block at a time, so memory grows with S and T but not with their product.
///
/// `keep` has the mask's type, which may be float beside half operands, and is broadcast likewise. Where it is zero the
/// score is the mask alone, so even a key that is NaN has no effect there.
#[derive(Deserialize, JsonSchema)]
struct Attention {
    /// What q·kᵀ is multiplied by: 1/√D by default.
    scale: Option<f64>,
    /// Whether weights that are NaN count as zeros. A query has such weights if its scores are all -∞, or if one
    /// is +∞ or NaN.
    #[serde(default)]
    zero_nan_weights: bool,
}

impl Op for Attention {
    const NAME: &str = "popnn.attention";
    const INPUTS: &[&str] = &["q", "k", "v", "mask", "keep"];
    const OPTIONAL_INPUTS: usize = 2;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = rules::attention::RULES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let (operands, masks) = inputs.split_at(3);
        if masks.first().is_some_and(|mask| mask.dtype == DType::Float) {
            check_floats(Self::INPUTS, operands)?;
            check_floats(&Self::INPUTS[3..], masks)?;
        } else {
            check_floats(Self::INPUTS, inputs)?;
        }
        let [q, k, v] = [0, 1, 2].map(|input| &inputs[input].shape[..]);
        let [queries, keys, width] = match (q, k, v) {
            ([.., queries, depth], [.., keys, key_depth], [.., values, width])
                if !depth.differs(key_depth) && !keys.differs(values) =>
            {
                [queries, keys, width].map(Clone::clone)
            }
            _ => bail!("q, k and v must be [..., S, D], [..., T, D] and [..., T, E], not {q:?}, {k:?} and {v:?}"),
        };
        let leading = inputs.iter().map(|input| &input.shape[..input.rank().saturating_sub(2)]);
        let batch = broadcast(leading).context(|| "the leading axes")?;
        let scores = [&batch[..], &[queries.clone(), keys]].concat();
        for (name, mask) in ["the mask", "keep"].iter().zip(masks) {
            let fits = mask.may_stretch_to(&scores);
            ensure!(fits, "{name} is {:?}, which does not broadcast to the scores' {scores:?}", mask.shape);
        }
        Ok(vec![inputs[0].with_shape([batch, vec![queries, width]].concat())])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let tensors = dense(inputs)?;
        let (_, shape) = graph.result_of(&self, inputs)?;
        let heads = Heads::new(&tensors, &shape[..shape.len() - 2]);
        let HeadSizes { queries, keys, depth, width } = heads.sizes;
        let scale = self.scale.unwrap_or(1.0 / (depth.max(1) as f64).sqrt());
        ensure!((scale as f32).is_finite(), "scale = {scale:e} is too large for float");

        let out = ordered_like(graph, "attention", &heads.operands[0], &shape);
        let count: usize = heads.batch.iter().product();
        let products = (count * queries).saturating_mul(keys).saturating_mul(depth + width);
        let split = match graph.target() {
            _ if out.is_empty() => Split { queries: Vec::new(), key_parts: 1 },
            target if target.is_host() => heads.split_for_threads(target, products),
            target => heads.split_for_tiles(target),
        };
        heads.attend(graph, &split, scale as f32, self.zero_nan_weights, &out);
        let parts = if split.key_parts > 1 { format!(" in {} parts", split.key_parts) } else { String::new() };
        let work = format!("{count} heads of {queries} queries and {keys} keys{parts}");
        describe(graph, &work, split.queries.len() * split.key_parts, products.saturating_mul(2));
        Ok(vec![out.into()])
    }
}

/// The operands, checked and broadcast to one batch shape.
struct Heads {
    batch: Vec<usize>,
    sizes: HeadSizes,
    /// q, k, v and perhaps the mask and `keep`.
    operands: Vec<Tensor>,
}

/// Each box of `[batch.., S]` goes to `key_parts` neighbouring tiles.
struct Split {
    queries: Vec<Vec<Range<usize>>>,
    key_parts: usize,
}

impl Heads {
    fn new(given: &[Tensor], batch: &[usize]) -> Self {
        let [[queries, depth], [keys, width]] =
            [0, 2].map(|input| *given[input].shape().last_chunk().expect("a matrix"));
        let matrices = [[queries, depth], [keys, depth], [keys, width], [queries, keys], [queries, keys]];
        let whole = |(operand, matrix): (&Tensor, [usize; 2])| operand.broadcast(&[batch, &matrix].concat());
        let operands = given.iter().zip(matrices).map(whole).collect();
        Self { batch: batch.to_vec(), sizes: HeadSizes { queries, keys, depth, width }, operands }
    }

    fn split_for_threads(&self, target: &Target, products: usize) -> Split {
        let shape = [&self.batch[..], &[self.sizes.queries]].concat();
        let grain = |axis| if axis == self.batch.len() { QUERY_BLOCK } else { 1 };
        let count = pieces::count(target, products / PRODUCTS_IN_AN_ADDITION);
        Split { queries: pieces::cut(&shape, count, grain), key_parts: 1 }
    }

    /// The quickest split that stays within its share of memory, or else the smallest.
    fn split_for_tiles(&self, target: &Target) -> Split {
        // With slightly more heads than tiles, a tile is better off with part of several than with the whole of two.
        let splits = TEAMS
            .into_iter()
            .map(|team| self.split_groups(target, pieces::cut(&self.batch, target.tiles / team, |_| 1)));
        splits.min_by_key(|&(badness, _)| badness).expect("there are teams").1
    }

    /// The best split in which each box of heads has an equal team of tiles, and how bad it is.
    fn split_groups(&self, target: &Target, groups: Vec<Vec<Range<usize>>>) -> ((usize, u64), Split) {
        let heads = groups.iter().map(|ranges| ranges.iter().map(Range::len).product()).max().unwrap_or(1);
        let tiles = target.tiles / groups.len();
        let queries = self.sizes.queries;
        // Partial results have an axis more than the operands.
        let most = if self.batch.len() + 2 < Tensor::MAX_RANK { tiles.min(self.sizes.keys / KEY_GRAIN) } else { 1 };
        let query_parts = |key_parts: usize| queries.div_ceil(queries.div_ceil(tiles / key_parts));
        let badness = |&key_parts: &usize| {
            let (cycles, bytes) = self.cost(target, heads, query_parts(key_parts), key_parts);
            (bytes.max((MEMORY_SHARE * target.tile_bytes as f64) as usize), cycles)
        };
        let key_parts = (1..=most).min_by_key(badness).unwrap_or(1);

        let parts = query_parts(key_parts);
        let mut boxes = Vec::new();
        for group in &groups {
            boxes.extend((0..parts).map(|part| [&group[..], &[pieces::part(queries, 1, part, parts)]].concat()));
        }
        (badness(&key_parts), Split { queries: boxes, key_parts })
    }

    /// The cycles and the temporary bytes of the busiest tile, which has `heads` heads.
    fn cost(&self, target: &Target, heads: usize, query_parts: usize, key_parts: usize) -> (u64, usize) {
        let dtype = self.operands[0].dtype();
        let HeadSizes { depth, width, .. } = self.sizes;
        let queries = self.sizes.queries.div_ceil(query_parts);
        let keys = self.sizes.keys.min(self.sizes.keys.div_ceil(KEY_GRAIN * key_parts) * KEY_GRAIN);
        let mask_bytes: usize = self.operands[3..].iter().map(|mask| queries * keys * mask.dtype().size()).sum();
        let received = heads * ((queries * depth + keys * (depth + width)) * dtype.size() + mask_bytes);
        let superstep = |bytes, compute| target.superstep_cycles(Traffic::receiving(bytes, 0), compute);
        let attention = heads as u64 * costs::attention(target, dtype, HeadSizes { queries, keys, depth, width });
        if key_parts == 1 {
            return (superstep(received, attention), received);
        }
        let row_bytes = (STATISTICS + width) * size_of::<f32>();
        let merged = heads * queries.div_ceil(key_parts);
        let gathered = merged * key_parts * row_bytes;
        let merge = superstep(gathered, costs::merge(target, merged, key_parts, width));
        (superstep(received, attention) + merge, received.max(gathered) + heads * queries * row_bytes)
    }

    fn attend(&self, graph: &mut Graph, split: &Split, scale: f32, zero_nan_weights: bool, out: &Tensor) {
        let rank = self.batch.len();
        let parts = split.key_parts;
        let dtype = out.dtype().c_name();
        let partials = (parts > 1).then(|| {
            let shape = [&self.batch[..], &[self.sizes.queries, parts, STATISTICS + self.sizes.width]].concat();
            graph.variable("partial attention", DType::Float, &shape)
        });
        let tiles = || (0..split.queries.len() * parts).map(|tile| (tile, &split.queries[tile / parts], tile % parts));

        let family = if parts > 1 { "PartialAttention" } else { "Attention" };
        let set = graph.compute_set("attention");
        let vertex = format!("popnn::{family}<{dtype}>");
        for (tile, ranges, part) in tiles() {
            let keys = pieces::part(self.sizes.keys, KEY_GRAIN, part, parts);
            let operands = self.operands.iter().enumerate().map(|(index, operand)| match index {
                0 => operand.window(ranges),
                1 | 2 => operand.window(&ranges[..rank]).slice(rank, keys.clone()),
                _ => operand.window(ranges).slice(rank + 1, keys.clone()),
            });
            let result = partials.map_or(*out, |partials| partials.at(rank + 1, part)).window(ranges);
            graph.map(&result, tile);
            let (alike, floats): (Vec<_>, Vec<_>) = operands.partition(|operand| operand.dtype() == out.dtype());
            let vertex = graph.vertex(set, tile, &vertex).list("operands", alike).list("float_masks", floats);
            let vertex = vertex.tensor("out", &result).scalar("scale", scale);
            if parts > 1 { vertex.add() } else { vertex.scalar("zero_nan_weights", zero_nan_weights).add() }
        }
        graph.execute(set);

        let Some(partials) = partials else { return };
        let out = out.reshape(&[&self.batch[..], &[self.sizes.queries, 1, self.sizes.width]].concat());
        let set = graph.compute_set("merge");
        let vertex = format!("popnn::MergeAttention<{dtype}>");
        for (tile, ranges, part) in tiles() {
            let share = pieces::part(ranges[rank].len(), 1, part, parts);
            let [partials, out] = [partials, out].map(|tensor| tensor.window(ranges).slice(rank, share.clone()));
            if !share.is_empty() {
                graph.map(&out, tile);
                let vertex = graph.vertex(set, tile, &vertex).tensor("partials", &partials).tensor("out", &out);
                vertex.scalar("zero_nan_weights", zero_nan_weights).add();
            }
        }
        graph.execute(set);
    }
}
