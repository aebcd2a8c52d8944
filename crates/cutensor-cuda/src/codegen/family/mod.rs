//! The ways to spread a nest over threads, and the choice among them.

mod batched;
mod elementwise;
mod partials;
mod product;
mod rows;
mod teams;
mod tiled;
mod transpose;

use cutensor_core::Result;
use cutensor_core::nest::Nest;

pub(super) use product::Product;

use self::transpose::Tiling;
use super::Kernel;
use super::variation::Choice;
use crate::Target;

/// Threads of a block, unless a family has a reason for more.
pub(super) const THREADS: usize = 256;
/// The bytes that shared memory serves at once, one word from each bank.
const BANK_ROW_BYTES: usize = 128;
const BANK_BYTES: usize = 4;
/// Padding is tolerable up to the number of points over this.
const PADDING_DIVISOR: usize = 8;
/// Each choice costs the tuner a compilation and some launches.
const MAX_CHOICES: usize = 5;

/// What the choice of a shape depends on, besides the nest.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    pub multiprocessors: usize,
    pub workspace_cap: usize,
}

impl Machine {
    pub fn new(target: &Target, workspace_cap: Option<usize>) -> Self {
        Self {
            multiprocessors: target.multiprocessors() as usize,
            workspace_cap: workspace_cap.unwrap_or(usize::MAX),
        }
    }
}

/// The family that suits a nest.
pub(super) enum Family<'a> {
    /// The nest stores nothing.
    Empty,
    Elementwise(&'a Nest),
    Transposing(Tiling<'a>),
    Batched(Product<'a>),
    Tiled(Product<'a>),
    Rows(&'a Nest),
}

impl<'a> Family<'a> {
    pub fn of(nest: &'a Nest) -> Self {
        if nest.program().stores().is_empty() {
            return Self::Empty;
        }
        if nest.kept_rank() == nest.extents().len() {
            return Tiling::of(nest).map_or(Self::Elementwise(nest), Self::Transposing);
        }
        match Product::of(nest) {
            Some(product) if batched::suits(&product) => Self::Batched(product),
            // Only a row kernel stops at a bound.
            Some(product) if tiled::suits(&product) && nest.bounds().is_empty() => {
                Self::Tiled(product)
            }
            _ => Self::Rows(nest),
        }
    }

    /// The alternatives to the default shape, the most promising first.
    pub fn choices(&self, machine: Machine) -> Vec<Choice> {
        let mut choices = match self {
            Self::Empty => vec![],
            Self::Elementwise(nest) => elementwise::choices(nest, machine),
            Self::Transposing(tiling) => tiling.choices(machine),
            Self::Batched(product) => batched::choices(product, machine),
            Self::Tiled(product) => tiled::choices(product, machine),
            Self::Rows(nest) => rows::choices(nest, machine),
        };
        choices.truncate(MAX_CHOICES);
        choices
    }

    /// The launches, and the workspace that they need. `choice` is one of [`Self::choices`].
    pub fn generate(
        self,
        machine: Machine,
        choice: Option<Choice>,
    ) -> Result<(Vec<Kernel>, usize)> {
        let alone = |kernel: Result<Kernel>| Ok((vec![kernel?], 0));
        let is_untiled = choice == Some(Choice::Untiled);
        match self {
            Self::Empty => Ok((vec![], 0)),
            Self::Elementwise(nest) => alone(elementwise::generate(nest, choice)),
            Self::Transposing(tiling) if is_untiled => {
                alone(elementwise::generate(tiling.nest, None))
            }
            Self::Transposing(tiling) => alone(tiling.with(choice).generate()),
            Self::Batched(product) if is_untiled => rows::generate(product.nest, machine, None),
            Self::Batched(product) => alone(batched::generate(&product, choice)),
            Self::Tiled(product) => tiled::generate(&product, machine, choice),
            Self::Rows(nest) => rows::generate(nest, machine, choice),
        }
    }
}

/// Whether padding `points` to a multiple of `length` adds too many.
fn wastes_much(points: usize, length: usize) -> bool {
    points.next_multiple_of(length) - points > points / PADDING_DIVISOR
}
