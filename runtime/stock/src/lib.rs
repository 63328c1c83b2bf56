//! The plugins that come with tilerun, and a sparse matrix that is prepared once and multiplies anything.
//!
//! ```
//! use tilerun::{Array, Pattern, Target};
//! use tilerun_stock::SparseMatrix;
//!
//! // [[1, 0, 2], [0, 3, 0]] in CSR.
//! let array = Array::sparse(Pattern::new([2, 3], 1, vec![0, 2, 3], vec![0, 2, 1])?, vec![1f32, 2.0, 3.0])?;
//! let a = SparseMatrix::new(&tilerun_stock::engine()?, array, Target::preset("host")?)?;
//!
//! let mut y = [0f32; 2];
//! a.multiply(&[1.0, 10.0, 100.0], 1, &mut y)?;
//! assert_eq!(y, [201.0, 30.0]);
//!
//! let mut z = [0f32; 3];
//! a.multiply_left(&y, 1, &mut z)?;
//! assert_eq!(z, [201.0, 90.0, 402.0]);
//! # Ok::<(), tilerun::Error>(())
//! ```

mod sparse_matrix;

pub use sparse_matrix::SparseMatrix;

use once_cell::race::OnceBox;
use tilerun::{Engine, Plugin, Plugins, Result};

/// The plugins that come with tilerun.
pub fn plugins() -> Vec<Plugin> {
    vec![
        tilerun_popsparse::PLUGIN,
        tilerun_poplin::PLUGIN,
        tilerun_popops::PLUGIN,
        tilerun_popnn::PLUGIN,
        tilerun_gather::PLUGIN,
    ]
}

/// The engine that has those [`plugins`] and the importer of ONNX files, on the process's default pool of threads.
/// It is made once.
pub fn engine() -> Result<Engine> {
    // Not a `OnceLock`, which a `fork` could leave locked.
    static ENGINE: OnceBox<Engine> = OnceBox::new();
    let make = || {
        let mut registered = Plugins::new();
        for plugin in plugins() {
            registered.register(plugin)?;
        }
        registered.set_importer(tilerun_onnx::importer());
        Ok(Box::new(Engine::shared(registered)))
    };
    ENGINE.get_or_try_init(make).cloned()
}
