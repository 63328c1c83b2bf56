//! Declaring a plugin and registering its vertices and ops.

use crate::{
    Cycles, DType, Error, Fact, Graph, Layer, Op, Operand, Result, Rule, Target, Vertex, Worker,
    rewrite::Formula,
    vertex::{Frame, isolated},
};
use tilerun_abi::Entry;
use tilerun_model::{Context, Manifest, OpInfo, Pass, RuleInfo, VertexInfo};

/// A plugin that is linked into this program. [`plugin!`](crate::plugin) defines one, named `PLUGIN`.
#[derive(Clone, Copy)]
pub struct Plugin(&'static Entry);

impl Plugin {
    #[doc(hidden)]
    pub const fn new(entry: &'static Entry) -> Self {
        Self(entry)
    }

    #[doc(hidden)]
    pub const fn entry(self) -> &'static Entry {
        self.0
    }
}

/// Declares this crate a plugin and defines its `PLUGIN` constant. Use it once, in the crate's root.
///
/// The name starts that of every vertex (`name::`) and op (`name.`). `requires` lists the plugins whose vertices or
/// ops it uses: `plugin!("demo", requires: ["popops"])`.
#[macro_export]
macro_rules! plugin {
    ($name:literal $(, requires: [$($required:literal),* $(,)?])? $(,)?) => {
        // Each plugin has its own type here, so that plugins linked together keep their lists apart.
        pub(crate) struct TilerunRegistration(pub(crate) fn(&mut $crate::__private::Items));
        $crate::__private::inventory::collect!(TilerunRegistration);

        impl $crate::__private::Registry for TilerunRegistration {
            fn catalogue() -> &'static $crate::__private::Catalogue {
                // Not a `OnceLock`, which a `fork` could leave locked.
                static CATALOGUE: $crate::__private::OnceBox<$crate::__private::Catalogue> =
                    $crate::__private::OnceBox::new();
                CATALOGUE.get_or_init(|| {
                    ::std::boxed::Box::new($crate::__private::Catalogue::new(
                        [$name, ::core::env!("CARGO_PKG_VERSION")],
                        &[$($($required),*)?],
                        $crate::__private::source_digest!(),
                        $crate::__private::inventory::iter::<TilerunRegistration>.into_iter().map(|found| found.0),
                    ))
                })
            }
        }

        /// This plugin, for a program that links it in.
        pub static PLUGIN: $crate::Plugin = {
            static ENTRY: $crate::__private::Entry = $crate::__private::entry::<TilerunRegistration>();
            $crate::Plugin::new(&ENTRY)
        };
    };
}

/// Registers types with this crate's [`plugin!`](crate::plugin), from any of its modules:
/// `register!(vertices: Scale<f32>, Scale<f16>)` or `register!(ops: ScaleOp)`.
#[macro_export]
#[allow(clippy::crate_in_macro_def, reason = "the list belongs to the calling crate")]
macro_rules! register {
    (vertices: $($vertex:ty),+ $(,)?) => {
        $crate::__private::inventory::submit!(crate::TilerunRegistration(|items| { $(items.vertex::<$vertex>();)+ }));
    };
    (ops: $($op:ty),+ $(,)?) => {
        $crate::__private::inventory::submit!(crate::TilerunRegistration(|items| { $(items.op::<$op>();)+ }));
    };
}

/// Exports a [`Plugin`] from a `cdylib`, so that the runtime can load it: `export!(PLUGIN)`.
#[macro_export]
macro_rules! export {
    ($plugin:path) => {
        /// The symbol that the tilerun runtime looks for.
        #[unsafe(no_mangle)]
        pub extern "C" fn tilerun_plugin_entry() -> &'static $crate::__private::Entry {
            $plugin.entry()
        }
    };
}

/// A plugin's catalogue, reachable from a function with no other state.
pub trait Registry {
    /// Built on first use.
    fn catalogue() -> &'static Catalogue;
}

/// A vertex type with the type erased. The frame must fit the vertex's fields.
pub(crate) struct VertexFunctions {
    pub compute: unsafe fn(&mut Frame, &mut Worker) -> Result<()>,
    pub cycles: unsafe fn(&mut Frame, &Target) -> Result<Cycles>,
    pub scratch_bytes: unsafe fn(&mut Frame, &Target) -> Result<usize>,
}

impl VertexFunctions {
    pub fn of<V: Vertex>() -> Self {
        Self {
            // SAFETY: the caller vouches for the frame. The vertex is gone before the frame is, and `isolated` keeps
            // its fields from being swapped into another. The frame, the worker and the result belong to no thread.
            compute: |frame, worker| unsafe { isolated(|| V::bind(frame)?.compute(worker)) },
            // SAFETY: as above.
            cycles: |frame, target| unsafe { isolated(|| Ok(V::bind(frame)?.cycles(target))) },
            // SAFETY: as above.
            scratch_bytes: |frame, target| unsafe { isolated(|| Ok(V::bind(frame)?.scratch_bytes(target))) },
        }
    }
}

/// An op with the type erased. Each function takes its options as JSON.
pub(crate) struct OpFunctions {
    pub plan: fn(&str, &mut Graph, &[Operand]) -> Result<Vec<Operand>>,
    pub outputs: fn(&str, &[Fact]) -> Result<Vec<Fact>>,
    pub host_seconds: fn(&str, &Layer) -> Result<Option<f64>>,
    pub formulas: Vec<Formula>,
    pub rules: &'static [Rule],
}

fn with_options<O: Op>(options: &str) -> Result<O> {
    let options = serde_json::from_str::<serde_json::Value>(options).map_err(Error::new)?;
    serde_path_to_error::deserialize(options).context(|| "options")
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.into()).collect()
}

/// Collects registrations.
#[derive(Default)]
pub struct Items {
    vertices: Vec<(VertexInfo, VertexFunctions)>,
    ops: Vec<(OpInfo, OpFunctions)>,
    /// The first formula that could not be read.
    mistake: Option<Error>,
}

impl Items {
    /// Adds a vertex type.
    pub fn vertex<V: Vertex>(&mut self) {
        let mut info = VertexInfo::default();
        info.name = V::name();
        info.doc = V::DOC.into();
        info.kind = V::KIND;
        info.fields = V::fields();
        self.vertices.push((info, VertexFunctions::of::<V>()));
    }

    /// Adds an op.
    pub fn op<O: Op>(&mut self) {
        let settings = schemars::generate::SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        let mut info = OpInfo::default();
        info.name = O::NAME.into();
        info.inputs = strings(O::INPUTS);
        info.optional_inputs = O::OPTIONAL_INPUTS;
        info.variadic = O::VARIADIC;
        info.takes_views = O::TAKES_VIEWS;
        info.takes_views_on_host = O::TAKES_VIEWS_ON_HOST;
        info.shares_plans = O::SHARES_PLANS;
        info.sparse_counterpart = O::SPARSE_COUNTERPART.map(Into::into);
        info.compared_with = O::COMPARED_WITH;
        info.operators = strings(O::ONNX);
        info.fuses = strings(O::FUSES);
        info.view = O::VIEW;
        info.options = settings.into_generator().into_root_schema_for::<O>().to_value();
        let functions = OpFunctions {
            plan: |options, graph, inputs| with_options::<O>(options)?.plan(graph, inputs),
            outputs: |options, inputs| with_options::<O>(options)?.outputs(inputs),
            host_seconds: |options, layer| Ok(with_options::<O>(options)?.host_seconds(layer)),
            formulas: Vec::new(),
            rules: O::RULES,
        };
        self.add_op(info, functions);
    }

    fn add_op(&mut self, mut info: OpInfo, mut functions: OpFunctions) {
        for text in &info.fuses {
            match Formula::parse(text).context(|| format!("{}: formula `{text}`", info.name)) {
                Ok(formula) => functions.formulas.push(formula),
                Err(mistake) => _ = self.mistake.get_or_insert(mistake),
            }
        }
        let of_formulas = functions.formulas.iter().map(|formula| RuleInfo::new(Pass::Layers, formula.last_ops()));
        let of_rules = functions.rules.iter().map(|rule| RuleInfo::new(rule.pass, strings(rule.at)));
        info.rules = of_formulas.chain(of_rules).collect();
        self.ops.push((info, functions));
    }
}

/// All that a plugin registered, in the order of its manifest.
pub struct Catalogue {
    pub(crate) manifest: Manifest,
    pub(crate) vertices: Vec<VertexFunctions>,
    pub(crate) ops: Vec<OpFunctions>,
    /// Why the plugin cannot be loaded.
    pub(crate) mistake: Option<Error>,
}

impl Catalogue {
    /// Runs the registrations.
    pub fn new(
        [name, version]: [&str; 2],
        requires: &[&str],
        digest: u64,
        registrations: impl Iterator<Item = fn(&mut Items)>,
    ) -> Self {
        let mut items = Items::default();
        registrations.for_each(|register| register(&mut items));
        items.vertices.sort_by(|a, b| a.0.name.cmp(&b.0.name));
        items.ops.sort_by(|a, b| a.0.name.cmp(&b.0.name));

        let mut manifest = Manifest::default();
        manifest.name = name.into();
        manifest.version = version.into();
        manifest.requires = requires.iter().map(|&required| required.into()).collect();
        manifest.source_digest = format!("{:016x}", digest ^ tilerun_macros::source_digest!());
        manifest.dtypes = DType::ALL.to_vec();
        let (vertices, ops);
        (manifest.vertices, vertices) = items.vertices.into_iter().unzip();
        (manifest.ops, ops) = items.ops.into_iter().unzip();
        Self { manifest, vertices, ops, mistake: items.mistake }
    }
}
