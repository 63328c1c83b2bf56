//! Finds the layers that exporters spell out. What a rule makes treats infinities and NaNs as the model's formula does.

pub mod attention;
pub mod norms;
