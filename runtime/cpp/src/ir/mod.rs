//! Just enough of LLVM's textual IR to study a vertex's code and add to it.

mod function;
mod induction;
mod instruction;
mod loops;
mod module;
mod objects;
pub mod text;

pub use function::{Additions, Function, Place};
pub use induction::{Counter, Induction};
pub use instruction::{Instruction, PROMISES, Type};
pub use loops::{Loop, Loops};
pub use module::Module;
pub use objects::{global_in, parameter_bytes, type_of_global};
