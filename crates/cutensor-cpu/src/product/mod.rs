//! Products whose factors or result are programs, block by block. No factor is ever made whole.
//!
//! The [`method`] says how a block is multiplied: by a plain [contraction](crate::contraction) of
//! factors that were computed into the cache, or by [`kernels`] that decode a [`coded`] one in
//! registers. The [`stages`] of a block end with the epilogue.

mod coded;
mod kernels;
mod method;
mod place;
mod stages;
#[cfg(test)]
mod tests;

use std::ops::Range;

use cutensor_core::launch::Launch;
use cutensor_core::nest::{AxisRole, AxisSet, Nest, Product};

use self::kernels::IntegerKernels;
use self::method::{Capabilities, Method};
use self::place::{Block, MOST_ARGUMENTS, Place};
use self::stages::{Layout, Scratch, Stages};
use crate::loops::LoopPlan;
use crate::threads::share;
use crate::variation::{ThreadCount, count_threads};
use crate::{Isa, Threads};

/// Extents are at least 2 and their product fits `isize`.
const MAX_RANK: usize = 64;

/// A sum is cut into no more blocks than this, whose rounding errors would add up. Loops add in tiers.
const MOST_DEPTH_BLOCKS: usize = 4096;

/// Elements of the factors that repay waking a thread, where each is used once.
const ELEMENTS_PER_THREAD: f64 = 50e3;
/// Using an element this often costs as much as reading it.
const USES_PER_READ: f64 = 8.0;

/// Under a cap, scratch memory shrinks by these factors in turn.
const SHRINKS: [usize; 3] = [1, 4, 16];

/// A product, ready to run.
#[derive(Debug)]
pub(crate) struct ProductPlan {
    nest: Nest,
    method: Method,
    tiles: Vec<usize>,
    /// The kept axes and the summed ones that have several blocks, each list with the fastest first.
    cuts: [Vec<usize>; 2],
    /// For each set of axes whose end cuts a block short, the plans for such blocks.
    shapes: Vec<(AxisSet, Stages)>,
    factor_axes: [AxisSet; 2],
    layout: Layout,
    workers: usize,
    /// The gathers that are read in place, and what runs instead if one names a row that is not there.
    fallback: Option<(Vec<Place>, Fallback)>,
    summary: String,
}

#[derive(Debug)]
enum Fallback {
    Copies(Box<ProductPlan>),
    Loops(Box<LoopPlan>),
}

impl ProductPlan {
    /// Plans `nest`, unless it is no product, loops would do as well, or it cannot fit the cap.
    pub fn new(
        nest: &Nest,
        threads: &dyn Fn() -> usize,
        count: ThreadCount,
        cap: Option<usize>,
        isa: Isa,
    ) -> Option<Self> {
        let capabilities = Capabilities {
            isa,
            integer_kernels: IntegerKernels::available(isa).next(),
            trusts_rows: true,
        };
        Self::with_capabilities(nest, threads, count, cap.unwrap_or(usize::MAX), capabilities)
    }

    fn with_capabilities(
        nest: &Nest,
        threads: &dyn Fn() -> usize,
        count: ThreadCount,
        cap: usize,
        capabilities: Capabilities,
    ) -> Option<Self> {
        let scalars = nest.program().scalars().len() + nest.counters().len();
        if nest.inputs().len().max(nest.outputs().len()).max(scalars) >= MOST_ARGUMENTS {
            return None;
        }
        let mut product = Product::of(nest)?;
        let method = Method::choose(&mut product, capabilities)?;
        let [rows, columns] = product.sides().map(|side| side as f64);
        let points = nest.kept_size() as f64 * nest.reduced_size() as f64;
        let useful = count
            .limit(points * (1.0 / rows.min(columns) + 1.0 / USES_PER_READ) / ELEMENTS_PER_THREAD);
        let workers = if useful > 1 { threads().min(useful) } else { 1 };
        let counts =
            std::iter::successors(Some(workers), |&count| (count > 1).then_some(count / 2));
        let mut plan = counts
            .flat_map(|workers| SHRINKS.map(|shrink| (workers, shrink)))
            .find_map(|(workers, shrink)| {
                Self::within(&product, &method, workers, shrink, (cap, capabilities.isa))
            })?;

        let gathers: Vec<_> =
            method.places().into_iter().filter(|place| place.is_gathered()).collect();
        if !gathers.is_empty() {
            let fallback = match Self::with_capabilities(
                nest,
                threads,
                count,
                cap,
                Capabilities { trusts_rows: false, ..capabilities },
            ) {
                Some(copies) => Fallback::Copies(Box::new(copies)),
                None => Fallback::Loops(Box::new(
                    LoopPlan::new(nest, threads, Some(cap), capabilities.isa).ok()?,
                )),
            };
            plan.fallback = Some((gathers, fallback));
        }
        Some(plan)
    }

    fn within(
        product: &Product<'_>,
        method: &Method,
        workers: usize,
        shrink: usize,
        (cap, isa): (usize, Isa),
    ) -> Option<Self> {
        let (nest, tiles) = (product.nest, method.tiles(product, workers, shrink));
        let cut = |role| {
            nest.axes(product.axes(role)).rev().filter(|&axis| tiles[axis] < nest.extents()[axis])
        };
        // The right factor's block stays while the rows change.
        let kept = [AxisRole::Free(0), AxisRole::Free(1), AxisRole::Batch]
            .into_iter()
            .flat_map(cut)
            .collect();
        let cuts = [kept, cut(AxisRole::Depth).collect()];

        let is_ragged = |&axis: &usize| !nest.extents()[axis].is_multiple_of(tiles[axis]);
        let sets = (0..tiles.len()).filter(is_ragged).fold(vec![0], |sets: Vec<AxisSet>, axis| {
            sets.iter().flat_map(|set| [*set, set | 1 << axis]).collect()
        });
        let mut layout = Layout::default();
        let plan_shape = |short: AxisSet| {
            let extent = |(axis, &tile): (usize, &usize)| {
                if short >> axis & 1 == 1 { nest.extents()[axis] % tile } else { tile }
            };
            let extents = tiles.iter().enumerate().map(extent).collect();
            Some((
                short,
                Stages::new(product, method, extents, &mut layout, (cap / workers / 2, isa))?,
            ))
        };
        let shapes = sets.into_iter().map(plan_shape).collect::<Option<_>>()?;

        let dimensions = |extents: &[usize]| {
            let len =
                |role| nest.axes(product.axes(role)).map(|axis| extents[axis]).product::<usize>();
            format!(
                "{}x{}x{}",
                len(AxisRole::Free(0)),
                len(AxisRole::Free(1)),
                len(AxisRole::Depth)
            )
        };
        let products = match nest.size(product.axes(AxisRole::Batch)) {
            1 => "a matrix product".to_owned(),
            count => format!("{count} matrix products"),
        };
        let (whole, block) = (dimensions(nest.extents()), dimensions(&tiles));
        // Codes are decoded along every summed axis, even one that they repeat along.
        let decoded = method.coded().map_or(0, |_| product.axes(AxisRole::Depth));
        let mut plan = Self {
            nest: nest.clone(),
            method: method.clone(),
            summary: format!(
                "{products} of {whole}: blocks of {block}, {}; {isa}",
                method.describe()
            ),
            tiles,
            cuts,
            shapes,
            factor_axes: [product.factors[0].axes | decoded, product.factors[1].axes],
            layout,
            workers,
            fallback: None,
        };
        plan.workers = workers.min(plan.blocks(0));
        (plan.workspace_bytes() <= cap && plan.blocks(1) <= MOST_DEPTH_BLOCKS).then_some(plan)
    }

    /// Whether it decodes halves or bytes in registers, which a plain contraction would first write out.
    pub fn decodes_in_registers(&self) -> bool {
        !matches!(self.method, Method::Gemm(_))
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    pub fn workspace_bytes(&self) -> usize {
        let fallback = self.fallback.as_ref().map_or(0, |(_, fallback)| match fallback {
            Fallback::Copies(plan) => plan.workspace_bytes(),
            Fallback::Loops(plan) => plan.workspace_bytes(),
        });
        fallback.max(self.workers * self.layout.bytes())
    }

    /// Says how the product runs.
    pub fn describe(&self) -> String {
        format!("{}, {}", self.summary, count_threads(self.workers))
    }

    /// How many blocks the kept axes (0) or the summed ones (1) have.
    fn blocks(&self, cuts: usize) -> usize {
        self.cuts[cuts]
            .iter()
            .map(|&axis| self.nest.extents()[axis].div_ceil(self.tiles[axis]))
            .product()
    }

    /// Moves `origin` to block `index` of those axes, and gives the ones that cut it short.
    fn seek(&self, cuts: usize, mut index: usize, origin: &mut [usize]) -> AxisSet {
        self.cuts[cuts].iter().fold(0, |short, &axis| {
            let (extent, tile) = (self.nest.extents()[axis], self.tiles[axis]);
            origin[axis] = index % extent.div_ceil(tile) * tile;
            index /= extent.div_ceil(tile);
            short | AxisSet::from(origin[axis] + tile > extent) << axis
        })
    }

    /// # Safety
    ///
    /// `launch` meets its terms for the planned nest, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        // SAFETY: as the caller promises. Each worker has its own scratch memory and blocks of the
        // outputs, and they run only if every row that is read in place exists.
        unsafe {
            match self.fallback.as_ref().filter(|(gathers, _)| !self.has_rows(gathers, launch)) {
                Some((_, Fallback::Copies(plan))) => plan.run(launch, threads),
                Some((_, Fallback::Loops(plan))) => plan.run(launch, threads),
                None => threads.run(self.workers, &|worker| {
                    let scratch = Scratch {
                        layout: &self.layout,
                        start: launch.workspace + worker * self.layout.bytes(),
                    };
                    self.run_blocks(launch, share(self.blocks(0), self.workers, worker), scratch);
                }),
            }
        }
    }

    unsafe fn has_rows(&self, gathers: &[Place], launch: &Launch<'_>) -> bool {
        let (mut origin, depths) = ([0; MAX_RANK], self.blocks(1));
        (0..self.blocks(0) * depths).all(|index| {
            self.seek(0, index / depths, &mut origin);
            self.seek(1, index % depths, &mut origin);
            let block = Block { nest: &self.nest, launch, origin: &origin };
            // SAFETY: the block is one of the launch.
            gathers.iter().all(|place| unsafe { place.address(block) }.is_some())
        })
    }

    unsafe fn run_blocks(&self, launch: &Launch<'_>, blocks: Range<usize>, scratch: Scratch<'_>) {
        let (mut origin, depths) = ([0; MAX_RANK], self.blocks(1));
        // For each factor, which of its blocks the scratch memory has.
        let mut made = [None; 2];
        for index in blocks {
            let short = self.seek(0, index, &mut origin);
            for depth in 0..depths {
                let short = short | self.seek(1, depth, &mut origin);
                let (_, stages) = self
                    .shapes
                    .iter()
                    .find(|(own, _)| *own == short)
                    .expect("each shape is planned");
                let is_new = [0, 1].map(|side| {
                    let axes = self.nest.axes(self.factor_axes[side]);
                    let point = axes
                        .fold(0, |point, axis| point * self.nest.extents()[axis] + origin[axis]);
                    made[side].replace(point) != Some(point)
                });
                let block = Block { nest: &self.nest, launch, origin: &origin };
                // SAFETY: the terms of `run`.
                unsafe {
                    stages.multiply(&self.method, block, scratch, is_new, depth == 0);
                    if depth + 1 == depths {
                        stages.finish(block, scratch);
                    }
                }
            }
        }
    }
}
