//! `plugins`, `vertices` and `ops`: what is registered.

use crate::{
    plugins::find_plugins,
    reference::{first_sentence, markdown, op_doc},
    terminal::{columns, json, print},
};
use tilerun::{Manifest, Result};

#[derive(clap::Args)]
pub struct Listing {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Ops {
    #[command(flatten)]
    listing: Listing,
    /// Print a reference, with every option, as Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

#[derive(serde::Serialize)]
struct Entry<'a> {
    name: &'a str,
    plugin: &'a str,
    summary: String,
}

impl Listing {
    pub fn plugins(&self) -> Result<()> {
        let plugins = find_plugins(&[])?.list();
        if self.json {
            return print(&json(&plugins)?);
        }
        let row = |plugin: tilerun::PluginReport| {
            [plugin.name, plugin.version, plugin.path.unwrap_or_else(|| "built in".into())]
        };
        print(&columns(plugins.into_iter().map(row)))
    }

    pub fn vertices(&self) -> Result<()> {
        self.items(|manifest| manifest.vertices.iter().map(|vertex| (&*vertex.name, &*vertex.doc)).collect())
    }

    /// `items` gives the name and the documentation of each of a plugin's items.
    fn items(&self, items: impl Fn(&Manifest) -> Vec<(&str, &str)>) -> Result<()> {
        let plugins = find_plugins(&[])?;
        let entries = plugins.manifests().flat_map(|manifest| {
            items(manifest).into_iter().map(|(name, doc)| Entry {
                name,
                plugin: &manifest.name,
                summary: first_sentence(doc),
            })
        });
        if self.json {
            return print(&json(&entries.collect::<Vec<_>>())?);
        }
        print(&columns(entries.map(|entry| [entry.name.into(), entry.summary])))
    }
}

impl Ops {
    pub fn run(&self) -> Result<()> {
        if self.markdown {
            return print(&markdown(&find_plugins(&[])?));
        }
        self.listing.items(|manifest| manifest.ops.iter().map(|op| (&*op.name, op_doc(op))).collect())
    }
}
