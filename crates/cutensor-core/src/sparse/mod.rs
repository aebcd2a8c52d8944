//! Block-sparse tensors and their sums of products.
//!
//! A contraction of any number of factors is put in order, and `steps` makes one [`Table`] of
//! each pair. A table comes from a join of the lists of blocks, and is one step on every device.

mod contraction;
mod copies;
mod descriptor;
mod join;
mod keys;
mod mistake;
mod operand;
mod order;
mod pairs;
mod steps;
mod table;

pub use contraction::BlockSparseContraction;
pub use copies::Copies;
pub use descriptor::{Block, BlockSparseDescriptor};
pub use operand::BlockSparseOperand;
pub use pairs::{Pair, Pairs, Place, Scale};
pub(crate) use steps::lower;
pub use table::{Axes, Sum, Table};
