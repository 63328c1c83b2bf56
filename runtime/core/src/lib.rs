//! A runtime for tile-parallel programs in the style of the Graphcore IPU. One program gives right numbers, the cycles
//! and tile memory that it would take on an IPU, and fast sparse matmul on this CPU.
//!
//! ```
//! use tilerun::{Array, Pattern, Plugins, Program, Step, Target};
//!
//! let mut plugins = Plugins::new();
//! plugins.register(tilerun_popsparse::PLUGIN)?;
//! plugins.register(tilerun_popops::PLUGIN)?;
//!
//! // [[2, 0], [0, 3]] in CSR, and a 2×1 vector.
//! let w = Array::sparse(Pattern::new([2, 2], 1, vec![0, 1, 2], vec![0, 1])?, vec![2f32, 3.0])?;
//! let x = Array::dense(&[2, 1], vec![0f32; 2])?;
//! let program = Program::builder(Target::preset("bow")?)
//!     .input("w", w.outline())
//!     .input("x", x.outline())
//!     .step(Step::new("popsparse.static_matmul", ["w", "x"], ["y"]))
//!     .output("y")
//!     .compile(&plugins)?;
//!
//! let mut session = program.session([("w", &w)])?;
//! let mut y = [0f32; 2];
//! session.bind().input("x", &[10f32, 100.0])?.output("y", &mut y)?.run()?;
//! assert_eq!(y, [20.0, 300.0]);
//! println!("{:?}", session.report().cycles);
//! # Ok::<(), tilerun::Error>(())
//! ```
//!
//! Data goes one way: [`Config`] or [`ProgramBuilder`], with [`Plugins`] → [`Program`] → [`Session`] → outputs and a
//! [`Report`]. Programs share the threads of an [`Engine`] and the packed forms of [`Constant`]s, and a
//! [`SessionCache`] keeps one for each shape in use. The library never prints, exits or installs a logger.

mod cache;
mod compile;
mod config;
mod constant;
mod engine;
pub mod explicit;
mod graph;
mod importer;
mod keys;
mod plugins;
mod program;
mod report;
mod script;
mod session;
mod step;

pub use cache::SessionCache;
pub use config::{Config, Job};
pub use constant::Constant;
#[doc(hidden)]
pub use engine::DefaultFloatMode;
pub use engine::{Engine, checkpoint, interruptible};
#[doc(hidden)]
pub use engine::{ForkSafeCell, ForkSafeLock};
pub use importer::{Importer, ModelStep};
#[doc(hidden)]
pub use plugins::OpHandle;
pub use plugins::{PluginSearch, Plugins};
pub use program::{Program, ProgramBuilder};
pub use report::{
    Cycles, HeldKind, HeldReport, HostReport, MemoryReport, PartProfile, PartitionProfile, PeakReport, PluginReport,
    Profile, Report, Span, StepReport, SuperstepProfile, TileProfile, VertexReport,
};
pub use script::{Body, Script};
pub use session::{Binding, RunRecord, Session};
pub use step::Step;
pub use tilerun_cpp::Options as CodeletOptions;
pub use tilerun_model::{
    Array, Bool, DType, Element, Error, ErrorKind, Evidence, Fact, FieldInfo, FieldType, Isa, Manifest, OpInfo,
    Outline, Pattern, PatternRef, Result, Scalar, SeenAs, Size, Symbol, Target, TensorType, Values, VertexInfo,
    VertexKind, f16,
};
pub use tilerun_sdk::Plugin;

use tilerun_model::Context;
