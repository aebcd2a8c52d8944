//! Rewrites of a graph that keep its results. Each is one sweep over the ops.

mod dead;
mod land;
mod merge;
mod products;
mod scales;
mod sweep;
mod views;

use std::fmt;

use cutensor::Result;

use crate::check::tensors::Tensors;
use crate::{FusedClass, Op};

/// One rewrite. None changes results by more than rounding, or moves a read across a write to the
/// same table.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Pass {
    /// Drops the ops that no output or table depends on.
    DropDead,
    /// Turns views into strided reads of what they view.
    ViewsToStrides,
    /// Folds constant factors and additions into the α and β of einsums.
    FoldScales,
    /// Has an op write straight to the rows or window that its result was copied to.
    LandResults,
    /// Merges chains of element-wise ops.
    MergeElementwise,
    /// Fuses reductions with the element-wise work that feeds and follows them.
    FuseReductions,
    /// Lets intermediates that are never alive together share memory. It changes no op.
    ShareBuffers,
    /// Moves gathers, casts and dequantisation into the product that reads them, so that they are never
    /// stored; and the element-wise work after such a product into its epilogue. Integer codes are
    /// summed before a scale that is constant along the sum, which may move where overflow occurs.
    FuseProducts,
    /// Runs a chain of products and row programs in blocks of rows, so that what passes between them
    /// stays small, and skips the columns that a causal mask hides from a block. A NaN or an infinity
    /// in those then has no effect, though 0·NaN would have been NaN. It changes no op.
    BlockRows,
}

impl Pass {
    /// Every pass, in the order that they run.
    pub const ALL: &'static [Self] = &[
        Self::DropDead,
        Self::ViewsToStrides,
        Self::FoldScales,
        Self::LandResults,
        Self::MergeElementwise,
        Self::FuseReductions,
        Self::FuseProducts,
        Self::BlockRows,
        Self::ShareBuffers,
    ];

    /// The name in lower case, with hyphens.
    pub const fn name(self) -> &'static str {
        match self {
            Self::DropDead => "drop-dead",
            Self::ViewsToStrides => "views-to-strides",
            Self::FoldScales => "fold-scales",
            Self::LandResults => "land-results",
            Self::MergeElementwise => "merge-elementwise",
            Self::FuseReductions => "fuse-reductions",
            Self::ShareBuffers => "share-buffers",
            Self::FuseProducts => "fuse-products",
            Self::BlockRows => "block-rows",
        }
    }

    pub(crate) fn rewrite(self, ops: Vec<Op>, tensors: &Tensors) -> Result<Vec<Op>> {
        match self {
            Self::DropDead => Ok(dead::drop_dead(ops, tensors)),
            Self::ViewsToStrides => views::views_to_strides(ops, tensors),
            Self::FoldScales => scales::fold_scales(ops, tensors),
            Self::LandResults => land::land_results(ops, tensors),
            Self::MergeElementwise => merge::merge(ops, tensors, FusedClass::Elementwise),
            Self::FuseReductions => merge::merge(ops, tensors, FusedClass::Reduction),
            Self::FuseProducts => products::fuse_products(ops, tensors),
            Self::BlockRows | Self::ShareBuffers => Ok(ops),
        }
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
