//! Three views of one run: the terminal summary, the HTML page and the trace.

mod bottleneck;
mod evidence;
mod groups;
pub mod page;
mod steps;
pub mod summary;
mod timeline;
pub mod trace;
pub mod words;
