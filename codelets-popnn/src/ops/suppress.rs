//! Non-maximum suppression. A tile takes some classes of an image, and then one tile lists what they have all kept.

use super::common::{as_type, check_floats, describe};
use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, Size, bail, ensure};

tilerun_sdk::register!(ops: NonMaxSuppression);

/// Keeps each class's boxes in order of their scores, less those that overlap one that it has kept. The first result is
/// int64, and has a row of image, class and box for each that might be kept. The second is an int that says how many
/// were. The other rows are zeros.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NonMaxSuppression {
    /// The most boxes that a class keeps in one image.
    most: Size,
    /// Whether a box is its centre and its size, and not two opposite corners.
    #[serde(default)]
    centres: bool,
}

impl NonMaxSuppression {
    fn room(&self, boxes: &Size) -> Size {
        self.most.min(boxes).max(0)
    }
}

impl Op for NonMaxSuppression {
    const NAME: &str = "popnn.non_max_suppression";
    const INPUTS: &[&str] = &[
        "boxes, [images, boxes, 4]",
        "scores, [images, classes, boxes]",
        "the greatest intersection over union of two kept boxes, by default 0",
        "the score that a box must exceed",
    ];
    const OPTIONAL_INPUTS: usize = 2;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_floats(&["the first input", "the scores", "the overlap", "the least score"], inputs)?;
        let [images, classes, boxes] = &inputs[1].shape[..] else {
            bail!("the scores must be [images, classes, boxes], not {:?}", inputs[1].shape);
        };
        let needed = [images.clone(), boxes.clone(), 4.into()];
        ensure!(inputs[0].may_have_shape(&needed), "the boxes must be {needed:?}, not {:?}", inputs[0].shape);
        for threshold in &inputs[2..] {
            ensure!(!threshold.elements().differs(&1.into()), "a threshold is one number, not {:?}", threshold.shape);
        }
        let rows = Fact::new(DType::Int64, [images * classes * self.room(boxes), 3.into()]);
        Ok(vec![rows.counted_by(0, 1), Fact::new(DType::Int, [1])])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let floats = inputs.iter().map(|&input| as_type(graph, input, DType::Float)).collect::<Result<Vec<_>>>()?;
        let [images, classes, boxes] = [0, 1, 2].map(|axis| floats[1].shape()[axis]);
        let kept = graph.variable("kept", DType::Int, &[images, classes, self.room(&boxes.into()).fixed()?]);
        let count = pieces::count(graph.target(), 16 * floats[1].len());
        let shares = if kept.is_empty() { Vec::new() } else { pieces::cut(&[images, classes], count, |_| 1) };
        let set = graph.compute_set("suppress");
        for (tile, ranges) in shares.iter().enumerate() {
            graph.map(&kept.window(ranges), tile);
            (graph.vertex(set, tile, "popnn::Suppress").tensor("boxes", &floats[0].window(&ranges[..1])))
                .tensor("scores", &floats[1].window(ranges))
                .list("thresholds", floats[2..].iter().copied())
                .tensor("kept", &kept.window(ranges))
                .scalar("centres", self.centres)
                .add();
        }
        graph.execute(set);

        let rows = graph.variable("rows", dtype, &shape);
        let count = graph.variable("count", DType::Int, &[1]);
        graph.map(&rows, 0);
        graph.map(&count, 0);
        let set = graph.compute_set("list");
        graph
            .vertex(set, 0, "popnn::ListKept")
            .tensor("kept", &kept)
            .tensor("rows", &rows)
            .tensor("count", &count)
            .add();
        graph.execute(set);
        describe(graph, &format!("{boxes} boxes in {classes} classes"), shares.len(), 0);
        Ok(vec![rows.into(), count.into()])
    }
}
