//! Tensors that never change, and the forms that ops have packed them in.

use crate::{
    Array, Result, Target,
    engine::{ForkSafeLock, Pages},
};
use foldhash::HashMap;
use std::{fmt, sync::Arc};
use tilerun_abi::{Object, Region};

/// A tensor that never changes, such as a layer's weights: see [`ProgramBuilder::constant`](crate::ProgramBuilder).
///
/// An op packs it in the form that its kernels read when the first session starts. Every step, session and program
/// that is given this constant, or a clone, then shares that form, whatever its batch size.
#[derive(Clone)]
pub struct Constant(Arc<Shared>);

struct Shared {
    array: Array,
    /// There are only a few, so a search is quicker than a table.
    packs: ForkSafeLock<Vec<(Arc<PackKey>, Arc<Pack>)>>,
    notes: Arc<Notes>,
}

impl Constant {
    /// Holds the array without copying it.
    pub fn new(array: Array) -> Self {
        Self(Arc::new(Shared { array, packs: ForkSafeLock::default(), notes: Arc::default() }))
    }

    /// Its values.
    pub fn array(&self) -> &Array {
        &self.0.array
    }

    pub(crate) fn pack(&self, key: &Arc<PackKey>) -> Arc<Pack> {
        self.0.packs.with(|packs| match packs.iter().find(|(known, _)| known == key) {
            Some((_, pack)) => pack.clone(),
            None => packs.push_mut((key.clone(), Arc::default())).1.clone(),
        })
    }

    pub(crate) fn notes(&self) -> Arc<Notes> {
        self.0.notes.clone()
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outline = self.array().outline();
        write!(f, "Constant({} {:?})", outline.dtype(), outline.shape())
    }
}

/// A plugin's own name for something that it has worked out for a target.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct PluginKey {
    pub plugin: usize,
    pub name: String,
    pub target: Arc<Target>,
}

/// All that a packed form depends on, besides its constant.
#[derive(PartialEq, Eq)]
pub(crate) struct PackKey {
    pub layout: PluginKey,
    /// Which elements of a dense constant were packed. It names no variable.
    pub view: Option<Region>,
    /// The size of each variable that is filled. Vertices rely on it, so it is not left to the plugin to name.
    pub output_bytes: Vec<usize>,
}

/// The place for one packed form, which the first session to need it fills.
#[derive(Default)]
pub(crate) struct Pack(ForkSafeLock<Option<Arc<Packed>>>);

/// What an encoder made of a constant. Nothing writes to it again.
pub(crate) struct Packed {
    pub state: Object,
    pub outputs: Pages,
    /// Where each variable starts in `outputs`.
    pub offsets: Vec<usize>,
}

impl Pack {
    pub fn get(&self) -> Option<Arc<Packed>> {
        self.0.with(|packed| packed.clone())
    }

    /// Other threads that need the same form wait meanwhile.
    pub fn get_or_fill(&self, fill: impl FnOnce() -> Result<Packed>) -> Result<Arc<Packed>> {
        self.0.with(|packed| match packed {
            Some(packed) => Ok(packed.clone()),
            None => Ok(packed.insert(Arc::new(fill()?)).clone()),
        })
    }
}

/// What planners have found out about one pattern. Nothing is ever removed.
#[derive(Default)]
pub(crate) struct Notes {
    findings: ForkSafeLock<HashMap<PluginKey, Arc<Object>>>,
    likenesses: ForkSafeLock<Vec<(Reader, u64)>>,
}

/// An op of some engine with its options, and the input at which it is given a pattern.
#[derive(Clone, PartialEq)]
pub(crate) struct Reader {
    pub plugin: usize,
    pub op: usize,
    pub input: usize,
    pub threads: usize,
    pub options: Arc<str>,
}

impl Notes {
    pub fn is_empty(&self) -> bool {
        self.findings.with(|notes| notes.is_empty())
    }

    /// Valid for as long as the notes are.
    pub fn get(&self, key: &PluginKey) -> Option<*const Object> {
        self.findings.with(|notes| notes.get(key).map(Arc::as_ptr))
    }

    pub fn add(&self, key: PluginKey, note: Object) {
        self.findings.with(|notes| _ = notes.entry(key).or_insert_with(|| Arc::new(note)));
    }

    /// What the pattern has in common with those that the same plan serves.
    pub fn likeness(&self, reader: &Reader) -> Option<u64> {
        self.likenesses.with(|known| known.iter().find(|(known, _)| known == reader).map(|&(_, likeness)| likeness))
    }

    pub fn add_likeness(&self, reader: Reader, likeness: u64) {
        /// Options that hold a size would otherwise add one for every shape.
        const MOST: usize = 8;
        self.likenesses.with(|known| {
            if known.len() < MOST && known.iter().all(|(known, _)| *known != reader) {
                known.push((reader, likeness));
            }
        });
    }
}
