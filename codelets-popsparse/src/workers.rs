//! How the workers of a block product share its dense columns.

use tilerun_sdk::{Cycles, Target};

/// `cycles` says how long the product lasts for a worker with so many columns. One that has none waits throughout.
pub(crate) fn sharing_columns(target: &Target, columns: usize, cycles: impl Fn(usize) -> u64) -> Cycles {
    let shares = (0..target.workers).map(|worker| (columns + worker) / target.workers);
    Cycles::busiest(shares.map(|share| if share == 0 && columns > 0 { 0 } else { cycles(share) }))
}
