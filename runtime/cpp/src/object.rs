//! A file of vertices that has been compiled ahead of its use, as `popc` writes it.

use crate::{
    Codelets,
    cache::digest,
    translation::{Tools, Translation},
    vertex::VertexClass,
};
use serde::{Deserialize, Serialize};
use std::path::Path;
use tilerun_model::{Context, Error, Result, ensure};

#[derive(Serialize, Deserialize)]
struct Object {
    /// Its IR suits only the tilerun and the compiler that made it.
    made_by: String,
    /// The translation that names the vertices, and then the portable one, if that is another and compiles.
    translations: Vec<(Vec<VertexClass>, String)>,
}

fn maker(tools: &Tools) -> String {
    digest((crate::headers::HEADERS, &tools.clang.identity))
}

impl Codelets {
    /// The content of a `.gp` file, which [`open`](Self::open) takes in place of the source.
    pub fn to_object(&self) -> Result<Vec<u8>> {
        let with_ir = |translation: Translation| {
            let ir =
                self.tools.cache.read(&translation.ir_name).ok_or_else(|| Error::new("the cache has been emptied"))?;
            Ok((translation.vertices, ir))
        };
        let translations =
            [self.first.clone()].into_iter().chain(self.portable()).map(with_ir).collect::<Result<_>>()?;
        serde_json::to_vec(&Object { made_by: maker(&self.tools), translations }).map_err(Error::new)
    }
}

/// Puts an object's translations into the cache.
pub fn read(path: &Path, tools: &Tools) -> Result<(Translation, Option<Translation>)> {
    let content = std::fs::read(path).map_err(Error::new)?;
    let object: Object = serde_json::from_slice(&content).context(|| "it was not made by tilerun's popc")?;
    ensure!(object.made_by == maker(tools), "it was made with another tilerun or clang; compile it again");
    let mut translations = object.translations.into_iter().map(|(vertices, ir)| {
        let ir_name = digest(ir.as_str()) + ".ll";
        if tools.cache.find(&ir_name).is_none() {
            tools.cache.write(&ir_name, ir.as_bytes())?;
        }
        Ok(Translation { vertices, ir_name })
    });
    let first = translations.next().unwrap_or_else(|| Err(Error::new("it is empty")))?;
    Ok((first, translations.next().transpose()?))
}
