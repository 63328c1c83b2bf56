//! The two options that every kind of matrix product has.

use crate::{DType, Result, ensure};

/// The `partials` and `available_memory` options. Put it in an op with `#[serde(flatten)]`.
#[derive(Debug, Clone, Copy, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Precision {
    /// The type of partial sums: `float` or, for half inputs, `half`, which allows half sums where a kernel has them.
    partials: Partials,
    /// The share of a tile's memory that temporaries may use.
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    available_memory: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Partials {
    Float,
    Half,
}

impl Default for Precision {
    fn default() -> Self {
        Self { partials: Partials::Float, available_memory: 0.6 }
    }
}

impl Precision {
    /// The type of partial sums for inputs of type `input`.
    pub fn partials(&self, input: DType) -> Result<DType> {
        if self.partials == Partials::Float {
            return Ok(DType::Float);
        }
        ensure!(input == DType::Half, "partials = \"half\" needs half inputs, not {input}");
        Ok(DType::Half)
    }

    /// The share of a tile's memory that temporaries may use.
    pub fn available_memory(&self) -> Result<f64> {
        let share = self.available_memory;
        ensure!(share > 0.0 && share <= 1.0, "available_memory must be above 0 and at most 1, not {share}");
        Ok(share)
    }
}
