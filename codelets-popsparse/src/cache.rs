//! Plans that were already searched for.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, PoisonError},
};
use tilerun_sdk::Result;

/// Remembers plans, so that static and dynamic partitioners search only once for each problem. Threads may share one.
#[derive(Debug, Default)]
pub struct PlanningCache {
    /// A `HashMap<Problem, Plan>` for each planner.
    tables: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
}

impl PlanningCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plan kept for `problem`, or else the one that `search` finds. A failure is not kept.
    pub(crate) fn plan<Problem, Plan>(&self, problem: Problem, search: impl FnOnce() -> Result<Plan>) -> Result<Plan>
    where
        Problem: Eq + Hash + Send + 'static,
        Plan: Clone + Send + 'static,
    {
        if let Some(plan) = self.with_table(|table: &mut HashMap<Problem, Plan>| table.get(&problem).cloned()) {
            return Ok(plan);
        }
        let plan = search()?;
        self.with_table(|table: &mut HashMap<Problem, Plan>| table.insert(problem, plan.clone()));
        Ok(plan)
    }

    fn with_table<Table: Default + Send + 'static, R>(&self, body: impl FnOnce(&mut Table) -> R) -> R {
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        let table = tables.entry(TypeId::of::<Table>()).or_insert_with(|| Box::new(Table::default()));
        body(table.downcast_mut().expect("a table is filed under its own type"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_sdk::Error;

    #[test]
    fn a_problem_is_searched_until_it_has_a_plan_and_then_never_again() {
        let cache = PlanningCache::new();
        assert!(cache.plan(1, || Err::<char, _>(Error::new("no room"))).is_err());
        assert_eq!(cache.plan(1, || Ok('a')), Ok('a'));
        assert_eq!(cache.plan(1, || Ok('b')), Ok('a'));
        assert_eq!(cache.plan(2, || Ok('c')), Ok('c'));
        assert_eq!(cache.plan(1, || Ok("another planner's")), Ok("another planner's"));
    }
}
