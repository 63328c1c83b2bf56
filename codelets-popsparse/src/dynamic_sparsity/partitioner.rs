//! The public face of the planner and the encoder.

use super::{
    BucketSize, Params,
    encode::{Contents, DISTANCE_BITS, X_STEPS, Y_STEPS},
    plan::{Plan, X, Y, Z},
    planner,
};
use crate::{PlanningCache, formats::Format};
use tilerun_sdk::{Result, Target, ensure};

/// The plan for a problem, and the conversions between a matrix and that plan's buckets.
#[derive(Debug, Clone)]
pub struct Partitioner {
    plan: Plan,
}

/// A matrix as the device holds it: one bucket after another, with z varying fastest, then y, then x.
#[derive(Debug, Clone, PartialEq)]
pub struct DeviceData<T> {
    plan: Plan,
    contents: Contents,
    values: Vec<T>,
}

/// How far a pattern spilled, which decides how long propagation takes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overflow {
    /// The iterations of the loops over x, y and z. The first two are 1 if nothing left its partition.
    pub loop_counts: [usize; 3],
    /// The cyclic distances along x at which some sub-group lies from its partition.
    pub x_distances: Vec<usize>,
}

impl Partitioner {
    /// Finds the plan that the ops would make on `target`, an IPU, unless `cache` already has it.
    pub fn new(params: Params, target: &Target, cache: Option<&PlanningCache>) -> Result<Self> {
        target.check()?;
        ensure!(!target.is_host(), "buckets exist only on an IPU, not on the host");
        let search = || planner::search(&params, target);
        let plan = cache.map_or_else(search, |cache| cache.get_or_make(&(params.key(), target.clone()), search))?;
        Ok(Self { plan })
    }

    /// Where the plan cuts the rows, the columns and the batch: the start of each part, then the end of the last.
    ///
    /// For [`Usage::DenseSparse`](super::Usage::DenseSparse) the rows and columns are those of the transposed matrix.
    pub fn partitions(&self) -> [Vec<usize>; 3] {
        [X, Y, Z].map(|axis| self.plan.cuts(axis))
    }

    /// The size of each bucket. There is one for every combination of the three kinds of part.
    pub fn bucket_size(&self) -> BucketSize {
        self.plan.bucket
    }

    /// Fills the buckets from a matrix in any format. It fails if the pattern is too dense or too uneven for them.
    pub fn to_device<T: Copy + Default>(&self, matrix: &impl Format<T>) -> Result<DeviceData<T>> {
        let plan = self.plan;
        let (pattern, given) = matrix.to_pattern()?;
        let contents = Contents::new(&plan, pattern.view())?;
        let mut values = vec![T::default(); plan.tiles() * plan.bucket_values()];
        contents.scatter(&plan, &given, &mut values);
        Ok(DeviceData { plan, contents, values })
    }

    /// The matrix that the buckets hold, in any format, with its entries sorted.
    pub fn from_device<T: Copy + Default, F: Format<T>>(&self, data: &DeviceData<T>) -> Result<F> {
        ensure!(data.plan == self.plan, "the data was encoded for another plan");
        let (pattern, values) = data.contents.gather(&self.plan, &data.values).to_pattern()?;
        F::from_pattern(pattern.view(), &values)
    }
}

impl<T> DeviceData<T> {
    /// The buckets' meta-information.
    pub fn meta_info(&self) -> &[u16] {
        &self.contents.meta
    }

    /// The input gradient's own meta-information. It is empty unless the layer is element-wise and shares no buckets.
    pub fn grad_input_meta_info(&self) -> &[u16] {
        &self.contents.transposed_meta
    }

    /// The buckets' values, with zeros in the spare room.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// How far the pattern spilled.
    pub fn overflow(&self) -> Overflow {
        let words = &self.contents.overflow;
        let parts = self.plan.parts;
        let is_set = |distance: &usize| words[DISTANCE_BITS + distance / 16] >> (distance % 16) & 1 == 1;
        Overflow {
            loop_counts: [1 + usize::from(words[X_STEPS]), 1 + usize::from(words[Y_STEPS]), parts[Z]],
            x_distances: (0..parts[X]).filter(is_set).collect(),
        }
    }
}

#[cfg(test)]
mod tests;
