//! What the test plugins in `examples/` share.

use tilerun_sdk::{Graph, Operand, Result, VertexBuilder};

/// Runs `vertex`, with fields `x` and `y` and any that `connect` sets, on each piece of the input.
pub fn map_pieces(
    graph: &mut Graph,
    input: &Operand,
    vertex: &str,
    connect: impl Fn(VertexBuilder) -> VertexBuilder,
) -> Result<Vec<Operand>> {
    let x = input.dense()?;
    let y = graph.variable("y", x.dtype(), x.shape());
    let set = graph.compute_set("map");
    for piece in graph.pieces(&x) {
        let x = x.window(&piece.ranges);
        let y = y.window(&piece.ranges);
        graph.map(&y, piece.tile);
        connect(graph.vertex(set, piece.tile, vertex).tensor("x", &x).tensor("y", &y)).add();
    }
    graph.execute(set);
    Ok(vec![y.into()])
}

/// Registers a vertex `PLUGIN::Apply` and an op `PLUGIN.apply`, which call a function on each element.
#[macro_export]
macro_rules! apply {
    ($plugin:literal, $function:expr) => {
        use tilerun_sdk::{Cycles, Fields, Graph, Input, Op, Operand, Output, Result, Target, Vertex, Worker};

        tilerun_sdk::register!(vertices: Apply);
        tilerun_sdk::register!(ops: ApplyOp);

        #[derive(Fields)]
        struct Apply {
            x: Input<f32>,
            y: Output<f32>,
        }

        impl Vertex for Apply {
            fn name() -> String {
                concat!($plugin, "::Apply").into()
            }

            fn compute(&mut self, _: &mut Worker) -> Result<()> {
                let function: fn(f32) -> f32 = $function;
                self.y.iter_mut().zip(self.x.iter()).for_each(|(y, &x)| *y = function(x));
                Ok(())
            }

            fn cycles(&self, target: &Target) -> Cycles {
                Cycles::instructions(target, self.x.len() as u64)
            }
        }

        #[derive(serde::Deserialize, schemars::JsonSchema)]
        struct ApplyOp {}

        impl Op for ApplyOp {
            const NAME: &str = concat!($plugin, ".apply");
            const INPUTS: &[&str] = &["x"];

            fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
                tilerun_sdk::log::info!(concat!($plugin, " is planning"));
                $crate::map_pieces(graph, &inputs[0], &Apply::name(), |vertex| vertex)
            }
        }
    };
}

/// Exports the entry that an expression gives, in place of the SDK's own.
#[macro_export]
macro_rules! export_entry {
    ($entry:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn tilerun_plugin_entry() -> &'static tilerun_abi::Entry {
            Box::leak(Box::new($entry))
        }
    };
}
