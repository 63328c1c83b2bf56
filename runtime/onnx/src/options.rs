//! How a model is to be run.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tilerun_model::{Context, Result, unknown_name};

/// A model's options, as a model step has them in a config.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// The type to compute in. By default, the model's own types. Inputs and outputs always keep theirs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precision: Option<Precision>,
    /// The form of each constant weight of a product or a convolution.
    pub weights: Weights,
    /// The type of partial sums in every product and convolution. By default, `float`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partials: Option<Precision>,
}

impl Options {
    /// Reads options by name. The error for an unknown one suggests the nearest.
    pub fn from_json(options: &Map<String, Value>) -> Result<Self> {
        const NAMES: [&str; 3] = ["precision", "weights", "partials"];

        let mut read = Self::default();
        for (name, value) in options {
            let place = || format!("option `{name}`");
            match name.as_str() {
                "precision" => read.precision = Deserialize::deserialize(value).context(place)?,
                "weights" => read.weights = Deserialize::deserialize(value).context(place)?,
                "partials" => read.partials = Deserialize::deserialize(value).context(place)?,
                _ => return Err(unknown_name("option", name, NAMES)),
            }
        }
        Ok(read)
    }
}

/// A floating-point type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// `f32`
    Float,
    /// IEEE binary16
    Half,
}

/// Whether weights are multiplied as dense or as sparse matrices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Weights {
    /// Whichever is faster on the target, for each layer.
    #[default]
    Auto,
    /// Always dense.
    Dense,
    /// Sparse wherever a sparse op exists, however few the zeros.
    Sparse,
}
