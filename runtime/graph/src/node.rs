//! One node of the graph.

use crate::{Table, Weight};
use serde_json::{Map, Value as Json};
use std::{
    hash::{Hash, Hasher},
    ops::Deref,
    panic::RefUnwindSafe,
    sync::Arc,
};
use tilerun::Step;
use tilerun_model::{Fact, Size};
use tilerun_sdk::Value;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub kind: Kind,
    pub inputs: Vec<Value>,
    /// That of its first result, if it has several.
    pub fact: SharedFact,
    pub depends: Depends,
    /// Whether it is an op without a shape rule, of which nothing says that it gives the same result every time.
    pub varies: bool,
    /// What its steps are called in reports.
    pub layer: Arc<str>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The graph's input with this number.
    Input(usize),
    /// Dense, in the node's type.
    Weight(Weight),
    /// As a sparse matrix in blocks of this side, in the node's type.
    SparseWeight(Weight, usize),
    Table(Table),
    /// An op, with how many results it has. If they are several, [`Kind::Result`] reads them.
    Op(Arc<Call>, usize),
    /// A branch or a loop, likewise.
    Control(Control, usize),
    Result(usize),
    /// A step that has no result, and gives symbols their values.
    Binding(Binding),
}

/// The least that has to be known before a node can be worked out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Depends {
    Nothing,
    /// The shapes of the model's inputs.
    Sizes,
    Values,
}

impl Depends {
    pub fn of<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> Self {
        let of_one = |size: &Size| match size.value() {
            Some(_) => Self::Nothing,
            None if size.is_late() => Self::Values,
            None => Self::Sizes,
        };
        sizes.into_iter().map(of_one).max().unwrap_or(Self::Nothing)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Binding {
    /// From the elements of the node's input.
    Values {
        first_symbol: usize,
        count: usize,
    },
    /// From the shape of the node's input.
    Length {
        axis: usize,
        symbol: usize,
    },
    Definition {
        symbol: usize,
        size: Size,
    },
    /// Of no symbol. The node's input may fail, and what was worked out from its shapes holds only if it does not.
    Success,
}

/// Makes the step of a branch or a loop from the names of its inputs and its outputs.
pub type Control = Closure<dyn Fn(Vec<String>, Vec<String>) -> Step + Send + Sync + RefUnwindSafe>;

/// A function that is equal only to its clones.
pub struct Closure<F: ?Sized>(pub Arc<F>);

impl<F: ?Sized> Clone for Closure<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: ?Sized> PartialEq for Closure<F> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<F: ?Sized> Eq for Closure<F> {}

impl<F: ?Sized> Hash for Closure<F> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

/// An op, by its place in the catalogue, with the options that are not at their defaults.
pub struct Call {
    pub op: usize,
    pub options: Map<String, Json>,
    /// The options as JSON.
    pub text: String,
    /// That of the sizes among the options.
    pub depends: Depends,
}

impl Call {
    pub fn new(op: usize, options: Map<String, Json>) -> Self {
        fn depends(json: &Json) -> Depends {
            let of_parts = match json {
                _ if let Some(size) = Size::open_in(json) => Some(Depends::of([&size])),
                Json::Array(items) => items.iter().map(depends).max(),
                Json::Object(table) => table.values().map(depends).max(),
                _ => None,
            };
            of_parts.unwrap_or(Depends::Nothing)
        }
        let text = serde_json::to_string(&options).expect("JSON can be written");
        let depends = options.values().map(depends).max().unwrap_or(Depends::Nothing);
        Self { op, options, text, depends }
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.op == other.op && self.text == other.text
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.op, &self.text).hash(state);
    }
}

/// A fact, with the JSON in which plugins are shown it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SharedFact(Arc<(Fact, String)>);

impl SharedFact {
    pub fn text(&self) -> &str {
        &self.0.1
    }
}

impl From<Fact> for SharedFact {
    fn from(fact: Fact) -> Self {
        let text = serde_json::to_string(&fact).expect("JSON can be written");
        Self(Arc::new((fact, text)))
    }
}

impl Deref for SharedFact {
    type Target = Fact;

    fn deref(&self) -> &Fact {
        &self.0.0
    }
}

impl Node {
    /// Whether it is a tensor that needs no step.
    pub fn is_leaf(&self) -> bool {
        matches!(self.kind, Kind::Input(_) | Kind::Weight(_) | Kind::SparseWeight(..) | Kind::Table(_))
    }

    pub fn call(&self) -> Option<&Arc<Call>> {
        if let Kind::Op(call, _) = &self.kind { Some(call) } else { None }
    }
}
