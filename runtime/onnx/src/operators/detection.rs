//! The operators of object detectors.

use super::call::Call;
use crate::{Element, shorthand::Shorthand};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::Result;

pub fn non_max_suppression(graph: &mut Graph, call: &Call) -> Result<Value> {
    let mut inputs = call.first::<2>()?.to_vec();
    inputs.push(call.optional(3).map_or_else(|| graph.numbers(Element::Float, &[], [0.0]), Ok)?);
    inputs.extend(call.optional(4));
    let most = call.size(graph, 2)?.unwrap_or_default();
    let options = json!({ "most": most, "centres": call.flag("center_point_box", false)? });
    let results = graph.add_all("popnn.non_max_suppression", &inputs, options, 2)?;
    let count = graph.to_sizes(results[1])?[0].max(0);
    graph.narrow(results[0], 0, 0, count)
}

pub fn roi_align(graph: &mut Graph, call: &Call) -> Result<Value> {
    const ALIGNMENT: &str = "coordinate_transformation_mode";

    let mut options =
        call.options(&[ALIGNMENT, "mode", "output_height", "output_width", "sampling_ratio", "spatial_scale"])?;
    if call.expansion.opset < 16 && options[ALIGNMENT].is_null() {
        options[ALIGNMENT] = json!("output_half_pixel");
    }
    graph.add("popnn.roi_align", &call.first::<3>()?, options)
}
