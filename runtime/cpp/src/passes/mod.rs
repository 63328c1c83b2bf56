//! What is added to a vertex's code on its way from the compiler's front end to a library.
//!
//! 1. [`extract`] takes one vertex out of its file. For a chip, clang optimises that as the chip's compiler would, and
//!    [`count`] makes each block add up its cost.
//! 2. After [`allow_inlining`], clang inlines all that it can, so that each access lies beside the field that it is of.
//! 3. [`guard`] checks the accesses, and makes every other way to end the process, or never to end, an error.

mod bounds;
mod counting;
mod library;
mod origins;
mod pipelines;
mod rounds;
mod traps;

use crate::ir::Module;

/// What a field's pointer passes through, with its extent.
const BOUNDED: &str = "@tilerun_bounded";
/// Starts the name of each vertex's entry point.
pub const ENTRY_PREFIX: &str = "tilerun_compute_";

/// Whether a function is one of `checks.hpp`.
fn is_support(symbol: &str) -> bool {
    let is_own = symbol.starts_with("@tilerun_") || symbol.starts_with("@_ZN7tilerun7running");
    is_own && !symbol[1..].starts_with(ENTRY_PREFIX)
}

/// Drops all but one vertex, and what runs with it.
fn keep_vertex(module: &mut Module, entry: &str) {
    module.keep_only(|symbol| &symbol[1..] == entry || symbol == "@llvm.global_ctors" || is_support(symbol));
}

/// One vertex of a file that has not been optimised.
pub fn extract(ir: &str, entry: &str, is_counted: bool) -> String {
    let mut module = Module::parse(ir);
    keep_vertex(&mut module, entry);
    module.drop_attributes(&["\"target-", "\"tune-cpu"]);
    module.replace(|symbol, text| match symbol? {
        BOUNDED => Some(format!("declare ptr {BOUNDED}(ptr, i64) speculatable nounwind willreturn memory(none)\n")),
        // The chip's compiler does not know that a store leaves the vertex's own fields alone, and loads them again.
        symbol if is_counted && &symbol[1..] == entry => Some(text.replacen(" noalias ", " ", 1)),
        // A `compute` that forgets to return has succeeded.
        symbol if symbol.contains("7computeE") => {
            let slot = "  %retval = alloca i1, align 1\n";
            Some(text.replacen(slot, &format!("{slot}  store i1 true, ptr %retval\n"), 1))
        }
        _ => None,
    });
    module.to_string()
}

pub fn count(ir: &str) -> String {
    let mut module = Module::parse(ir);
    let defined = module.defined();
    let has_own_cost = |symbol: &str| is_support(symbol) || library::cost_of_wrapper(symbol).is_some();
    module.change_functions(|symbol| !has_own_cost(symbol), |function| counting::add_counts(function, &defined));
    forget_promises(&mut module);
    module.to_string()
}

pub fn allow_inlining(ir: &str) -> String {
    let mut module = Module::parse(ir);
    module.drop_attributes(&["noinline", "optnone"]);
    module.to_string()
}

/// Code that is ready to be compiled, and what is known of it.
pub struct Guarded {
    pub ir: String,
    pub has_assembly: bool,
    pub traits: Traits,
}

/// What the caller of a vertex must allow for.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Traits {
    pub prints: bool,
    pub reads_ahead: bool,
    /// Whether it has variables outside its class, which all its instances share.
    pub has_globals: bool,
}

pub fn guard(ir: &str, entry: &str) -> Guarded {
    let mut module = Module::parse(ir);
    keep_vertex(&mut module, entry);
    let reached = module.reached_from(|symbol| &symbol[1..] == entry);
    let own = || module.symbols().filter(|(symbol, _)| reached.contains(symbol));
    let is_variable = |line: &str| line.starts_with('@') && line.contains(" global ") && !line.contains("thread_local");
    let has_assembly = own().any(|(symbol, text)| symbol == "@tilerun_assembly" || traps::has_assembly(text));
    let traits = Traits {
        prints: own().any(|(symbol, _)| ["printf", "puts", "putc", "fwrite"].iter().any(|name| symbol.contains(name))),
        reads_ahead: own().any(|(_, text)| text.contains("load <")),
        has_globals: own().any(|(_, text)| is_variable(text)),
    };
    let defined = module.defined();
    let objects = origins::objects(&module);
    module.change_functions(
        |symbol| !is_support(symbol),
        |function| {
            let bounded_latches = bounds::add_checks(function, &objects);
            traps::add_guards(function, &defined, &bounded_latches);
        },
    );
    forget_promises(&mut module);
    Guarded { ir: module.to_string(), has_assembly, traits }
}

/// The optimiser has noted which functions touch no memory and always return. After a pass that is no longer so.
fn forget_promises(module: &mut Module) {
    module.drop_attributes(&["memory(", "willreturn", "mustprogress", "speculatable", "nosync", "nofree"]);
}
