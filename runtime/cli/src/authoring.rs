//! `new-plugin` and `check-plugin`.

use crate::{
    files,
    plugins::find_plugins,
    reference::describe_plugin,
    terminal::{plain, print, print_aside},
};
use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};
use tilerun::{Error, Plugins, Result};
use tilerun_model::{Context, bail, ensure};

/// The manifest is stored under another name, since Cargo would leave a nested package out of this one.
const TEMPLATE: [(&str, &str); 4] = [
    ("Cargo.toml", include_str!("../template/manifest.toml")),
    (".gitignore", "/target/\n/out/\n"),
    ("example.toml", include_str!("../template/example.toml")),
    ("src/lib.rs", include_str!("../template/src/lib.rs")),
];

#[derive(clap::Args)]
pub struct NewPlugin {
    /// A new or empty folder; the plugin is named after it
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Take the SDK from a checkout of tilerun or from its git URL [default: the registry]
    #[arg(long, value_name = "CHECKOUT_OR_GIT_URL")]
    sdk: Option<String>,
}

impl NewPlugin {
    pub fn run(&self) -> Result<()> {
        let folder = self.folder.display();
        check_unused(&self.folder).context(|| &folder)?;
        let name = plugin_name(&self.folder).context(|| &folder)?;
        let sdk = self.sdk_source()?;

        let mut files = files::prepare(TEMPLATE.map(|(path, _)| self.folder.join(path)))?;
        for (path, template) in TEMPLATE {
            // The user's own text goes in last, so that nothing in it is replaced.
            let text = template.replace("PLUGIN_NAME", &name).replace("\"SDK_SOURCE\"", &sdk.to_string());
            files::add_bytes(&mut files, &self.folder.join(path), text)?;
        }

        let mut message = plain(&format!("Wrote plugin {name} to {folder}. In that folder:"));
        message += "\n\n    cargo test\n    cargo build --release\n    tilerun run example.toml\n";
        if self.sdk.is_none() {
            message += &format!(
                "\nIt needs tilerun-sdk {sdk} from the registry. To build against a checkout of tilerun or its git URL\n\
                 instead, make the plugin with `--sdk CHECKOUT_OR_GIT_URL`."
            );
        }
        files::publish(files, &message)
    }

    /// The value of the `tilerun-sdk` dependency.
    fn sdk_source(&self) -> Result<toml::Value> {
        let table = |key: &str, value: &str| toml::Value::Table([(key.into(), value.into())].into_iter().collect());
        match &self.sdk {
            None => Ok(env!("CARGO_PKG_VERSION").into()),
            Some(url) if url.contains("://") => Ok(table("git", url)),
            Some(checkout) => {
                let Ok(manifest) = Path::new(checkout).join("runtime/sdk/Cargo.toml").canonicalize() else {
                    bail!(
                        "--sdk {checkout}: expected a folder that has runtime/sdk, or a URL with a scheme like https://"
                    );
                };
                match manifest.parent().and_then(Path::to_str) {
                    Some(path) => Ok(table("path", path)),
                    None => bail!("--sdk {checkout}: Cargo needs a path in UTF-8, not {}", manifest.display()),
                }
            }
        }
    }
}

fn check_unused(folder: &Path) -> Result<()> {
    match folder.read_dir().map(|mut entries| entries.next().is_none()) {
        Ok(true) => Ok(()),
        Ok(false) => bail!("the folder is not empty, and nothing is ever overwritten"),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(Error::new(error)),
    }
}

/// The folder's words in lower case, joined by `_`, which is safe in Rust, in TOML and in a file's name.
fn plugin_name(folder: &Path) -> Result<String> {
    let folder = std::path::absolute(folder).map_err(Error::new)?;
    let title = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = title.strip_prefix("codelets-").unwrap_or(&title).split(|c: char| !c.is_ascii_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    ensure!(!name.is_empty(), "the plugin is named after the folder, whose name needs an ASCII letter or digit");
    let taken = find_plugins(&[])?.manifests().any(|manifest| manifest.name == name);
    ensure!(!taken, "there is a plugin named {name} already, and the new one would hide it");
    Ok(name)
}

/// Loads a library, which checks its ABI and its names, looks for what it requires, and prints what it holds.
pub fn check_plugin(library: &Path) -> Result<()> {
    let mut alone = Plugins::new();
    // SAFETY: the user named this library in order to have it loaded.
    let name = unsafe { alone.load(library) }?;
    if let Err(error) = find_plugins(&[library.into()])?.check_requirements(&name) {
        bail!("{}: {error}; add its folder to TILERUN_PLUGIN_PATH", library.display());
    }
    let refusals = alone.refused_vertices()?;
    print(&alone.manifests().map(describe_plugin).collect::<String>())?;
    refusals.iter().try_for_each(|refusal| print_aside(&plain(&refusal.to_string())))?;
    ensure!(refusals.is_empty(), "{}: {} of its vertices cannot run here", library.display(), refusals.len());
    print(&plain(&format!("{}: its ABI and registrations are in order", library.display())))
}
