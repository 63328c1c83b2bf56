//! Tensors that `[outputs]` sends back to the files that they came from.

use super::Config;
use crate::{Context, Plugins, Result, engine::DefaultFloatMode};
use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};
use tilerun_formats::Original;

impl Config {
    /// Reads each output that goes back to its own file, as that file has it. Saving those loses no digit.
    ///
    /// One that no step reads becomes the program's input too, so its values need not fit the default dtype. Ask for
    /// every [`output_key`](Self::output_key) first.
    #[doc(hidden)]
    pub fn load_originals(&mut self, plugins: &Plugins) -> Result<BTreeMap<String, Original>> {
        let mut originals = BTreeMap::new();
        let mut returning: Vec<_> = (self.outputs())
            .filter_map(|(name, path)| {
                let source = self.file.tensors.get(name).filter(|source| source.comes_from(&self.folder, &path))?;
                Some((name.to_owned(), source.clone()))
            })
            .collect();
        if returning.is_empty() {
            return Ok(originals);
        }
        self.check(plugins)?;
        let read = RefCell::new(BTreeSet::new());
        let note_read = |name: &str| {
            read.borrow_mut().insert(name.to_owned());
            Ok(())
        };
        for step in self.steps() {
            // A result that takes over a tensor's name is another tensor.
            let results = step.check(plugins, &note_read).map_err(|(_, error)| error)?.outputs;
            returning.retain(|(name, _)| !results.contains(name));
        }

        let _mode = DefaultFloatMode::enter();
        for (name, source) in returning {
            let is_read = read.borrow().contains(&name);
            // With nothing to compute, a `dtype` can only ask for a conversion.
            if source.dtype.is_some() && !is_read && source.dtype != source.exact_dtype(&self.folder)? {
                continue;
            }
            let original = source.load_original(&self.folder).context(|| self.place_of_tensor(&name))?;
            if !is_read {
                self.set_tensor(&name, original.array().clone());
            }
            originals.insert(name, original);
        }
        Ok(originals)
    }
}
