//! Contractions of two factors, as matrix products that read and write strided tensors directly.
//!
//! [`Problem`] sorts the nest's axes into rows, columns, depth and batch. [`Tiny`] multiplies
//! whole matrices within vectors; [`Small`] runs the micro-kernels straight over small matrices;
//! [`Blocked`] takes everything else, and packs blocks into panels where that pays.
//! [`Grouped`] runs all the products of block-sparse tensors.

mod axes;
mod blocked;
mod budget;
mod choices;
mod conversion;
mod elements;
mod grouped;
mod kernels;
mod problem;
mod small;
#[cfg(test)]
mod tests;
mod tiny;

use cutensor_core::launch::Launch;
use cutensor_core::work::Work;
use cutensor_core::{Error, ErrorKind, Result};

use crate::caches::Caches;
use crate::simd::Narrow;
use crate::variation::count_threads;
use crate::{Isa, Threads};
use axes::{Group, LEFT, OUTPUT, RIGHT};
use blocked::Blocked;
use budget::Budget;
pub(crate) use choices::Choices;
use choices::PathChoice;
pub(crate) use grouped::Grouped;
use problem::Problem;
use small::Small;
use tiny::Tiny;

/// A cap does not cut a sum into many more parts than this, whose rounding errors would add up.
/// Loops take over instead, which add in tiers.
const MOST_PARTS: usize = 1024;

/// The blocked path spends longer on finding a block than loops do on this many bytes of products.
const TINY_PRODUCT_BYTES: usize = 512;

/// The same for a matrix times a vector, where loops lose nothing by having no register tiles.
const TINY_MATRIX_VECTOR_BYTES: usize = 4096;

/// A sum of fewer terms than this takes a micro-kernel less time than writing its tile.
const SHORT_SUM: usize = 7;

/// Loops fill their tiles from a side of this length, however short the others are.
const LONG_SIDE: usize = 256;

/// Widening narrow integers is not repaid by a matrix of the batch whose output, or whose smaller
/// factor, has no more elements than this.
const FEW_ELEMENTS: usize = 24;

/// A variation gives up after a cap has halved its blocks this often, as smaller ones are slow.
const MOST_HALVINGS_OF_VARIATION: usize = 3;

/// A planned contraction.
#[derive(Debug)]
pub(crate) struct Contraction(Path);

#[derive(Debug)]
enum Path {
    Tiny(Box<Tiny>),
    Small(Box<Small>),
    Blocked(Box<Blocked>),
}

impl Contraction {
    /// Plans `work`, unless it is no contraction, is better done as a reduction of a product, or
    /// cannot fit the workspace cap. `isa` must be available.
    pub fn new(
        work: &Work,
        threads: &dyn Fn() -> usize,
        cap: Option<usize>,
        isa: Isa,
    ) -> Option<Self> {
        let problem = Problem::new(work, isa).filter(|problem| !is_plain_reduction(problem))?;
        let budget = Budget::new(problem.kernels);
        Self::within(problem, budget, threads, cap.unwrap_or(usize::MAX)).filter(|plan| match &plan
            .0
        {
            Path::Tiny(_) => true,
            Path::Small(small) => !loops_beat_small(small),
            Path::Blocked(blocked) => !loops_beat_blocks(blocked),
        })
    }

    /// Plans a contraction with departures from the defaults.
    pub fn chosen(
        work: &Work,
        threads: &dyn Fn() -> usize,
        cap: Option<usize>,
        isa: Isa,
        choices: Choices,
    ) -> Result<Self> {
        let problem = Problem::new(work, isa).ok_or_else(|| {
            Error::new(
                ErrorKind::Invalid,
                "the variation is for a contraction, but the step is none",
            )
        })?;
        let budget = Budget { choices, ..Budget::new(problem.kernels) };
        let cap = cap.unwrap_or(usize::MAX);
        Self::within(problem, budget, threads, cap).ok_or_else(|| {
            let message = format!("the variation cannot run this step in {cap} bytes of workspace");
            Error::new(ErrorKind::OutOfMemory, message)
        })
    }

    fn within(
        mut problem: Problem,
        budget: Budget,
        threads: &dyn Fn() -> usize,
        cap: usize,
    ) -> Option<Self> {
        let path = budget.choices.path;
        blocked::orient(&mut problem, budget.choices);
        let threads = if budget.workers(2, problem.cycles()) > 1 { threads() } else { 1 };
        if path == PathChoice::Usual
            && let Some(tiny) = Tiny::new(&problem, &budget, threads)
        {
            return Some(Self(Path::Tiny(Box::new(tiny))));
        }
        if path != PathChoice::Blocked && Small::suits(&problem, &budget) {
            let small = Small::new(problem.clone(), &budget, threads);
            if small.workspace_bytes() <= cap {
                return Some(Self(Path::Small(Box::new(small))));
            }
        }
        if path == PathChoice::Small {
            // Blocks in their place could be many times slower than the default.
            return None;
        }
        // Smaller blocks cost less than fewer threads.
        let counts =
            std::iter::successors(Some(threads), |&count| (count > 1).then_some(count / 2));
        let sizes =
            if path == PathChoice::Usual { usize::MAX } else { MOST_HALVINGS_OF_VARIATION + 1 };
        let budgets = || std::iter::successors(Some(budget), |budget| budget.halved()).take(sizes);
        let mut plans = counts
            .flat_map(|threads| budgets().map(move |budget| (threads, budget)))
            .map(|(threads, budget)| Blocked::new(problem.clone(), &budget, threads))
            .peekable();
        let most_parts = plans.peek()?.depth_blocks().saturating_mul(2).max(MOST_PARTS);
        plans
            .find(|plan| plan.workspace_bytes() <= cap && plan.depth_blocks() <= most_parts)
            .map(|blocked| Self(Path::Blocked(Box::new(blocked))))
    }

    fn problem(&self) -> &Problem {
        match &self.0 {
            Path::Tiny(tiny) => &tiny.problem,
            Path::Small(small) => &small.problem,
            Path::Blocked(blocked) => &blocked.problem,
        }
    }

    /// The scratch memory that a run needs.
    pub fn workspace_bytes(&self) -> usize {
        match &self.0 {
            Path::Tiny(_) => 0,
            Path::Small(small) => small.workspace_bytes(),
            Path::Blocked(blocked) => blocked.workspace_bytes(),
        }
    }

    pub fn workers(&self) -> usize {
        match &self.0 {
            Path::Tiny(tiny) => tiny.workers,
            Path::Small(small) => small.workers,
            Path::Blocked(blocked) => blocked.workers(),
        }
    }

    /// Says how the contraction runs.
    pub fn why(&self) -> String {
        let method = match &self.0 {
            Path::Tiny(_) => "small matrices, shuffled in vectors".to_owned(),
            Path::Small(_) => "small matrices, unpacked".to_owned(),
            Path::Blocked(blocked) => blocked.method(),
        };
        let problem = self.problem();
        let [rows, columns, depth] = problem.dimensions();
        let products = match problem.batch.len() {
            1 => "a matrix product".to_owned(),
            count => format!("{count} matrix products"),
        };
        let swapped = if problem.is_swapped { ", factors swapped" } else { "" };
        let (isa, threads) = (problem.kernels.isa, count_threads(self.workers()));
        format!("{products} of {rows}x{columns}x{depth}{swapped}: {method}; {isa}, {threads}")
    }

    /// # Safety
    ///
    /// `launch` meets the terms of [`Launch`] for the planned work, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        let mut constant = None;
        let operands = self.problem().operands(launch, &mut constant);
        // SAFETY: the caller's terms.
        unsafe {
            match &self.0 {
                Path::Tiny(tiny) => tiny.run(&operands, threads),
                Path::Small(small) => small.run(&operands, launch.workspace, threads),
                Path::Blocked(blocked) => blocked.run(&operands, launch.workspace, threads),
            }
        }
    }
}

/// Whether elements are used so few times that only vectors along the depth or the batch can help.
fn is_plain_reduction(problem: &Problem) -> bool {
    let [rows, columns, _] = problem.dimensions().map(|len| len as f64);
    let runs_along_batch = |tensors: &[usize]| {
        problem.batch.axes.iter().any(|axis| {
            let is_contiguous =
                |&tensor: &usize| axis.strides[tensor] == problem.sizes[tensor] as isize;
            axis.extent >= problem.kernels.lanes && tensors.iter().all(is_contiguous)
        })
    };
    // A matrix times a vector reads the matrix once, so its layout alone decides.
    let matrix = if rows > columns { LEFT } else { RIGHT };
    rows * columns == 1.0
        || rows.min(columns) == 1.0 && runs_along_batch(&[matrix])
        || problem.uses() < 8.0 && runs_along_batch(&[LEFT, RIGHT, OUTPUT])
}

/// Whether loops are faster than the small path, which calls a kernel for each few rows or gathers them.
fn loops_beat_small(plan: &Small) -> bool {
    let problem = &plan.problem;
    let [rows, columns, depth] = problem.dimensions();
    let has_low_tiles = problem.kernels.vectors() == 1;
    columns == 1
        && (has_low_tiles && depth < SHORT_SUM && rows >= LONG_SIDE
            || plan.gathers_left() && problem.batch.len() >= LONG_SIDE)
}

/// Whether loops are faster than the blocked path, where no other path takes the problem.
fn loops_beat_blocks(plan: &Blocked) -> bool {
    let problem = &plan.problem;
    let [rows, columns, depth] = problem.dimensions();
    let is_matrix_vector = rows.min(columns) == 1;
    let most_bytes = if is_matrix_vector { TINY_MATRIX_VECTOR_BYTES } else { TINY_PRODUCT_BYTES };
    let block: usize =
        [&problem.rows, &problem.columns, &problem.depth].map(Group::block_len).iter().product();
    let is_tiny = block <= most_bytes / problem.kernels.size && plan.steps() > 1;
    // Kernels would widen each element for few uses, and loops keep it narrow.
    let is_widened =
        !problem.arithmetic.real().is_float() && problem.arithmetic.size() < problem.kernels.size;
    let left_bytes = (rows * depth).saturating_mul(problem.batch.len() * problem.sizes[LEFT]);
    let caches = Caches::current();
    // A matrix that is hardly reused is read faster by loops than it is packed, unless it is cached and
    // each element fills the narrowest vector.
    let is_copied = plan.copies_left()
        && (problem.kernels.size < size_of::<Narrow>() || left_bytes > 2 * caches.second);
    // From memory, loops read fewer and longer runs at a time.
    let is_streamed = plan.reads_left_across_depths()
        && rows >= LONG_SIDE
        && !problem.dtype.is_complex()
        && left_bytes > caches.last / 2;
    is_tiny
        || is_matrix_vector && (is_widened || depth < SHORT_SUM || is_copied || is_streamed)
        || is_copied && rows.min(columns) * depth < SHORT_SUM && rows.max(columns) >= LONG_SIDE
        || is_widened && rows.min(columns) * depth.min(rows.max(columns)) <= FEW_ELEMENTS
}
