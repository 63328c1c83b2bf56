//! Static sparsity on an IPU: a plan made for one pattern.

use crate::problem::Product;
use tilerun_sdk::{Graph, Result, bail};

pub(crate) fn plan_product(_: &mut Graph, _: &Product) -> Result<()> {
    bail!("not available on this target yet")
}
