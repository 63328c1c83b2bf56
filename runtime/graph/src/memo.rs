//! What a model's plans have worked out, kept for the next plan.

use crate::PLANS;
use std::{collections::HashMap, hash::Hash};
use tilerun::ForkSafeLock;
use tilerun_model::Result;

/// Forgets what none of the last few plans has asked for. So what every plan needs is made once, and what only one
/// shape needs does not pile up.
pub struct Memo<K, V>(ForkSafeLock<State<K, V>>);

struct State<K, V> {
    /// Each value, and the last plan that asked for it.
    entries: HashMap<K, (V, usize)>,
    plan: usize,
}

impl<K, V> Default for State<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), plan: 0 }
    }
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(ForkSafeLock::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    /// `make` runs with no lock held. If two callers make one value, both get the first.
    pub fn get(&self, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<V> {
        let known = self.0.with(|state| state.entries.get(&key).map(|(value, _)| value.clone()));
        let value = known.map_or_else(|| make(&key), Ok)?;
        Ok(self.0.with(|State { entries, plan }| {
            let (first, asked) = entries.entry(key).or_insert((value, *plan));
            *asked = *plan;
            first.clone()
        }))
    }

    pub fn finish_plan(&self) {
        self.0.with(|State { entries, plan }| {
            *plan += 1;
            entries.retain(|_, (_, asked)| *plan - *asked <= PLANS);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_every_plan_needs_stays_and_the_rest_goes() {
        let memo = Memo::default();
        for plan in 1..100 {
            assert_eq!(memo.get(0, |_| Ok(plan)).unwrap(), 1);
            memo.get(plan, |_| Ok(plan)).unwrap();
            memo.finish_plan();
        }
        assert_eq!(memo.0.with(|state| state.entries.len()), PLANS + 1);
    }
}
