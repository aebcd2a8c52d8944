//! Building a graph, in three layers: [`graph`] takes ops and checks them, [`calls`] makes ops of
//! ordinary calls, and [`handles`] makes those calls from values and operators.

mod calls;
mod graph;
mod handles;
pub(crate) mod listing;

pub use graph::Graph;
pub use handles::{BlockFormat, GraphBuilder, Quantized, Value};
