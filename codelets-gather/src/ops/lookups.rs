//! Plans lookups in a batch of tables, each of which may be spread over many tiles. A table's rows are one such batch,
//! and a tensor's last dimension is another, whose tables have one column.

use super::split::{Dimensions, Part, Pass, Split};
use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Graph, Tensor};

pub(super) struct Lookups {
    /// `[tables, rows, columns]`
    pub tables: Tensor,
    /// `[tables, lookups]`
    pub positions: Tensor,
    /// `[tables, lookups, columns]`
    pub picked: Tensor,
}

impl Part {
    fn block(&self, tables: Tensor) -> Tensor {
        tables.window(&[self.tables.clone(), self.rows.clone(), self.columns.clone()])
    }

    fn positions(&self, positions: Tensor) -> Tensor {
        positions.window(&[self.tables.clone(), self.lookups.clone()])
    }

    fn picked(&self, picked: Tensor) -> Tensor {
        self.positions(picked).slice(2, self.columns.clone())
    }
}

/// One of `parts` shares of a tensor's second axis.
fn share(tensor: Tensor, part: usize, parts: usize) -> Tensor {
    tensor.slice(1, pieces::part(tensor.shape()[1], 1, part, parts))
}

/// The variable of `count` tensors of one shape.
fn stack(graph: &mut Graph, name: &str, dtype: DType, count: usize, each: &Tensor) -> Tensor {
    graph.variable(name, dtype, &[&[count], each.shape()].concat())
}

/// The same window of each tensor of a stack.
fn each_of(stack: Tensor, window: impl Fn(Tensor) -> Tensor) -> Tensor {
    window(stack.permute(&[1, 2, 3, 0])).permute(&[3, 0, 1, 2])
}

/// Has `fill` make a result of `[tables, rows, columns]`. Later steps want its rows whole, so if the split cuts them
/// apart, and the tiles have room for a second copy, a last compute set joins them.
fn in_whole_rows(graph: &mut Graph, split: &Split, result: Tensor, fill: impl FnOnce(&mut Graph, Tensor)) {
    let target = graph.target();
    let dtype = result.dtype();
    if target.is_host() || split.parts.columns == 1 || !Split::has_room_to_join(target, result.len() * dtype.size()) {
        return fill(graph, result);
    }
    let cut_apart = graph.variable("columns", dtype, result.shape());
    fill(graph, cut_apart);

    let shape = [result.shape()[0] * result.shape()[1], result.shape()[2]];
    let boxes = pieces::cut(&shape, pieces::count(target, result.len()), |axis| [1, split.columns_each()][axis]);
    let set = graph.compute_set("join rows");
    let vertex = format!("gather::JoinRows<{}>", dtype.c_name());
    for (tile, ranges) in boxes.iter().enumerate() {
        let [from, to] = [cut_apart, result].map(|tensor| tensor.reshape(&shape).window(ranges));
        graph.map(&to, tile);
        let vertex = graph.vertex(set, tile, &vertex).tensor("from", &from).tensor("to", &to);
        vertex.scalar("run", split.columns_each()).add();
    }
    graph.execute(set);
}

impl Lookups {
    /// Sets `picked` to the rows of the tables at the positions.
    pub fn gather(&self, graph: &mut Graph) {
        if self.picked.is_empty() {
            return;
        }
        let split = self.split(graph, Pass::Gather);
        in_whole_rows(graph, &split, self.picked, |graph, picked| Self { picked, ..*self }.slice(graph, split));
    }

    fn slice(&self, graph: &mut Graph, split: Split) {
        let blocks = split.parts.rows;
        let dtype = self.tables.dtype();
        let candidates = (blocks > 1).then(|| stack(graph, "candidates", dtype, blocks, &self.picked));
        let is_placed = graph.is_mapped(&self.tables);

        let set = graph.compute_set("slice");
        let vertex = format!("gather::MultiSlice<{}>", dtype.c_name());
        for part in split.all_parts() {
            let block = part.block(self.tables);
            let result = part.picked(candidates.map_or(self.picked, |stack| stack.at(0, part.row_part)));
            if !is_placed {
                graph.map(&share(block, part.lookup_part, split.parts.lookups), part.tile);
            }
            graph.map(&result, part.tile);
            (graph.vertex(set, part.tile, &vertex).tensor("block", &block).tensor("result", &result))
                .tensor("positions", &part.positions(self.positions))
                .scalar("first_row", part.rows.start)
                .scalar("all_rows", self.tables.shape()[1])
                .add();
        }
        graph.execute(set);

        let Some(candidates) = candidates else { return };
        let block_numbers = self.block_numbers(graph, split.rows_each());
        let set = graph.compute_set("choose");
        let vertex = format!("gather::Choose<{}>", dtype.c_name());
        for part in split.all_parts() {
            let own = |picked| share(part.picked(picked), part.row_part, blocks);
            let result = own(self.picked);
            let numbers = share(part.positions(block_numbers), part.row_part, blocks);
            if !result.is_empty() {
                graph.map(&result, part.tile);
                (graph.vertex(set, part.tile, &vertex).tensor("candidates", &each_of(candidates, own)))
                    .tensor("blocks", &numbers)
                    .tensor("result", &result)
                    .add();
            }
        }
        graph.execute(set);
    }

    /// For each position, the block of `rows_each` rows that has it.
    fn block_numbers(&self, graph: &mut Graph, rows_each: usize) -> Tensor {
        let numbers = graph.variable("block numbers", DType::Uint, self.positions.shape());
        let set = graph.compute_set("block numbers");
        for piece in graph.pieces(&numbers) {
            (graph.vertex(set, piece.tile, "gather::BlockNumbers"))
                .tensor("positions", &self.positions.window(&piece.ranges))
                .tensor("blocks", &numbers.window(&piece.ranges))
                .scalar("rows_each", rows_each)
                .add();
        }
        graph.execute(set);
        numbers
    }

    /// Sets each row of the tables to the sum of the rows of `picked` that have its position.
    pub fn gradient(&self, graph: &mut Graph) {
        if self.tables.is_empty() {
            return;
        }
        let split = self.split(graph, Pass::Gradient);
        in_whole_rows(graph, &split, self.tables, |graph, tables| Self { tables, ..*self }.add_rows(graph, split));
    }

    fn add_rows(&self, graph: &mut Graph, split: Split) {
        let depth = split.parts.lookups;
        let dtype = self.tables.dtype().c_name();
        let partials = (depth > 1).then(|| stack(graph, "partials", DType::Float, depth, &self.tables));

        let sums = partials.unwrap_or(self.tables).dtype().c_name();
        let set = graph.compute_set("add rows");
        let vertex = format!("gather::MultiUpdateAdd<{dtype},{sums}>");
        for part in split.all_parts() {
            let block = part.block(partials.map_or(self.tables, |stack| stack.at(0, part.lookup_part)));
            graph.map(&block, part.tile);
            (graph.vertex(set, part.tile, &vertex).tensor("grad", &part.picked(self.picked)).tensor("block", &block))
                .tensor("positions", &part.positions(self.positions))
                .scalar("first_row", part.rows.start)
                .scalar("all_rows", self.tables.shape()[1])
                .add();
        }
        graph.execute(set);

        let Some(partials) = partials else { return };
        let set = graph.compute_set("sum");
        let vertex = format!("gather::SumPartials<{dtype}>");
        for part in split.all_parts() {
            let own = |tables| share(part.block(tables), part.lookup_part, depth);
            let block = own(self.tables);
            let partials = each_of(partials, own);
            if !block.is_empty() {
                graph.map(&block, part.tile);
                graph.vertex(set, part.tile, &vertex).tensor("partials", &partials).tensor("block", &block).add();
            }
        }
        graph.execute(set);
    }

    /// Sets `result` to the tables, updated by `picked` as the vertex's field `with` says.
    pub fn scatter(&self, graph: &mut Graph, with: u32, result: Tensor) {
        if result.is_empty() {
            return;
        }
        let split = self.split(graph, Pass::Scatter);
        let is_placed = graph.is_mapped(&self.tables);
        let set = graph.compute_set("scatter");
        let vertex = format!("gather::Scatter<{}>", result.dtype().c_name());
        for part in split.all_parts() {
            let block = part.block(self.tables);
            let result = part.block(result);
            if !is_placed {
                graph.map(&block, part.tile);
            }
            graph.map(&result, part.tile);
            (graph.vertex(set, part.tile, &vertex).tensor("block", &block).tensor("result", &result))
                .tensor("positions", &part.positions(self.positions))
                .tensor("updates", &part.picked(self.picked))
                .scalar("first_row", part.rows.start)
                .scalar("all_rows", self.tables.shape()[1])
                .scalar("with", with)
                .add();
        }
        graph.execute(set);
    }

    /// Chooses the split, and describes it.
    fn split(&self, graph: &mut Graph, pass: Pass) -> Split {
        let [tables, rows, columns] = [0, 1, 2].map(|axis| self.tables.shape()[axis]);
        let lookups = self.picked.shape()[1];
        let sizes = Dimensions { tables, rows, columns, lookups };
        let split = Split::choose(graph.target(), pass, self.tables.dtype(), sizes, graph.is_mapped(&self.tables));
        let parts = split.parts;
        let mut plan = format!(
            "{lookups} lookups in {tables}×{rows}×{columns}, cut {}×{}×{}",
            parts.tables, parts.rows, parts.columns
        );
        if parts.lookups > 1 {
            plan += &format!(", and the lookups {} ways", parts.lookups);
        }
        graph.describe_plan(&plan, if pass == Pass::Gradient { self.picked.len() as f64 } else { 0.0 });
        split
    }
}
