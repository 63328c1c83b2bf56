//! Results that have been worked out already.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, PoisonError},
};
use tilerun_model::Result;

/// Remembers a value for each key, whatever their types. Threads may share one.
#[derive(Debug, Default)]
pub struct Memo {
    /// A `HashMap` for each type of key and of value.
    tables: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
}

impl Memo {
    /// One that knows nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The value that is kept for `key`, or else the one that `make` returns. A failure is not kept.
    pub fn get_or_make<Key, Value>(&self, key: &Key, make: impl FnOnce() -> Result<Value>) -> Result<Value>
    where
        Key: ?Sized + Eq + Hash + ToOwned<Owned: Eq + Hash + Send + 'static>,
        Value: Clone + Send + 'static,
    {
        if let Some(value) = self.with_table(|table: &mut HashMap<Key::Owned, Value>| table.get(key).cloned()) {
            return Ok(value);
        }
        let value = make()?;
        self.with_table(|table: &mut HashMap<Key::Owned, Value>| table.insert(key.to_owned(), value.clone()));
        Ok(value)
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
    use tilerun_model::Error;

    #[test]
    fn a_value_is_made_until_that_succeeds_and_then_never_again() {
        let memo = Memo::new();
        assert!(memo.get_or_make("one", || Err::<char, _>(Error::new("no room"))).is_err());
        assert_eq!(memo.get_or_make("one", || Ok('a')), Ok('a'));
        assert_eq!(memo.get_or_make(&"one".to_owned(), || Ok('b')), Ok('a'));
        assert_eq!(memo.get_or_make(&2, || Ok('c')), Ok('c'));
        assert_eq!(memo.get_or_make("one", || Ok("of another type")), Ok("of another type"));
    }
}
