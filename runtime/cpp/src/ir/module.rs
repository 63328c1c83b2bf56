//! A file of IR, as a list of its functions, its globals and its other lines.

use super::{Function, text};
use foldhash::{HashMap, HashSet};
use std::{borrow::Cow, fmt};

pub struct Module<'a> {
    items: Vec<Item<'a>>,
}

struct Item<'a> {
    /// That of a function or a global, with its `@`.
    symbol: Option<&'a str>,
    text: Cow<'a, str>,
}

impl Item<'_> {
    fn is_function(&self) -> bool {
        self.text.starts_with("define ")
    }
}

impl<'a> Module<'a> {
    pub fn parse(mut ir: &'a str) -> Self {
        let mut items = Vec::new();
        while !ir.is_empty() {
            let ending = if ir.starts_with("define ") { "\n}\n" } else { "\n" };
            let text;
            (text, ir) = ir.split_at(ir.find(ending).map_or(ir.len(), |end| end + ending.len()));
            let is_named = ["define ", "declare ", "@"].iter().any(|start| text.starts_with(start));
            let symbol = text::names(text, '@').next().filter(|_| is_named).map(|(_, name)| name);
            if !text.starts_with([';', '\n']) {
                items.push(Item { symbol, text: text.into() });
            }
        }
        Self { items }
    }

    /// The symbols that are among `roots` or that those use, however indirectly.
    pub fn reached_from(&self, roots: impl Fn(&str) -> bool) -> HashSet<&'a str> {
        let by_symbol: HashMap<_, _> = self.items.iter().filter_map(|item| Some((item.symbol?, item))).collect();
        let mut pending: Vec<&str> = by_symbol.keys().copied().filter(|symbol| roots(symbol)).collect();
        let mut reached = HashSet::default();
        while let Some(name) = pending.pop() {
            if let Some((&symbol, item)) = by_symbol.get_key_value(name)
                && reached.insert(symbol)
            {
                pending.extend(text::names(&item.text, '@').map(|(_, name)| name));
            }
        }
        reached
    }

    /// Drops the functions and the globals that `roots` do not use.
    pub fn keep_only(&mut self, roots: impl Fn(&str) -> bool) {
        let reached = self.reached_from(roots);
        self.items.retain(|item| item.symbol.is_none_or(|symbol| reached.contains(symbol)));
    }

    /// Each function and global, by its symbol.
    pub fn symbols(&self) -> impl Iterator<Item = (&'a str, &str)> {
        self.items.iter().filter_map(|item| Some((item.symbol?, &*item.text)))
    }

    /// The functions that have a body.
    pub fn defined(&self) -> HashSet<&'a str> {
        self.items.iter().filter(|item| item.is_function()).filter_map(|item| item.symbol).collect()
    }

    /// Replaces each item for which `new_text` has another.
    pub fn replace(&mut self, new_text: impl Fn(Option<&str>, &str) -> Option<String>) {
        for item in &mut self.items {
            if let Some(text) = new_text(item.symbol, &item.text) {
                item.text = text.into();
            }
        }
    }

    /// Lets `change` work on each function whose symbol is `chosen`.
    pub fn change_functions(&mut self, chosen: impl Fn(&str) -> bool, change: impl Fn(&mut Function)) {
        for item in self.items.iter_mut().filter(|item| item.is_function() && item.symbol.is_some_and(&chosen)) {
            let mut function = Function::parse(&item.text);
            change(&mut function);
            item.text = function.to_string().into();
        }
    }

    /// Takes from all functions and calls the attributes that start with one of `unwanted`.
    pub fn drop_attributes(&mut self, unwanted: &[&str]) {
        self.replace(|_, line| {
            let (group, list) = line.strip_prefix("attributes ")?.split_once('{')?;
            let mut kept = text::words(list.trim_end().strip_suffix('}')?);
            kept.retain(|attribute| !unwanted.iter().any(|start| attribute.starts_with(start)));
            // A group cannot be empty, and nothing here throws.
            Some(format!("attributes {group}{{ nounwind {} }}\n", kept.join(" ")))
        });
    }
}

impl fmt::Display for Module<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items.iter().try_for_each(|item| f.write_str(&item.text))
    }
}
