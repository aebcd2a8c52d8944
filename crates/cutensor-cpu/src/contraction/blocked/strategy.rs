//! Chooses a problem's blocks, and how each operand reaches the kernels.

use crate::contraction::axes::{Group, LEFT, OUTPUT, RIGHT};
use crate::contraction::budget::{Budget, Tiling, Traffic};
use crate::contraction::choices::{Choices, Packing};
use crate::contraction::problem::Problem;
use crate::simd::CACHE_LINE;

use super::thresholds::*;
use super::window::Window;

/// How kernels get a block of the left factor.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Left {
    /// They read it where it is, with this many bytes between depths.
    InPlace(isize),
    /// Its contiguous runs are copied into panels.
    Copied,
    /// It is contiguous along the depth axis at this position, and is transposed into panels.
    TransposedFromDepth(usize),
    /// It is contiguous along the last axis of the rows, and is transposed into panels.
    TransposedFromRows,
}

/// How kernels get a block of the right factor.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Right {
    /// They read it where it is, with this many bytes between depths.
    InPlace(isize),
    /// It is copied column by column: it is contiguous along the first depth axis, or dot products
    /// need it to be.
    Columns,
    /// The columns of each tile are interleaved.
    Interleaved,
}

/// The decisions for one problem.
#[derive(Clone, Debug)]
pub(super) struct Strategy {
    pub left: Left,
    pub right: Right,
    /// Whether vectors lie along the depth. The left factor is then read in place.
    pub uses_dots: bool,
    /// Whether sums wait in scratch memory until they are complete.
    pub is_staged: bool,
    /// If staged sums have two tiers, the blocks of the depth that the lower adds before it is carried.
    pub tier_blocks: Option<usize>,
    pub workers: usize,
    /// Whether workers share out the depth, rather than the output.
    pub splits_depth: bool,
    /// The most blocks of rows that meet one block of the right factor in a row.
    pub sweep: usize,
    pub windows: [Window; 2],
    /// Whether the tiles of a block go along the columns first. The whole right block then stays in L1.
    pub has_columns_inner: bool,
}

/// Makes the factor that suits vectors best the left one. `choices` may ask for the other, if it comes
/// close.
pub(in super::super) fn orient(problem: &mut Problem, choices: Choices) {
    let as_it_is = cost(problem);
    problem.transpose();
    let transposed = cost(problem);
    let is_close = as_it_is.max(transposed) <= MOST_SWAP_COST * as_it_is.min(transposed);
    // Dot products choose for themselves.
    problem.is_swapped = choices.swaps_factors && is_close && dot_axis(problem).is_none();
    if (transposed >= as_it_is) != problem.is_swapped {
        problem.transpose();
    }
}

/// Roughly the cycles for one matrix product, with vectors along the rows.
fn cost(problem: &Problem) -> f64 {
    let [rows, columns, depth] = problem.dimensions().map(|len| len as f64);
    let lanes = problem.kernels.lanes as f64;
    let vectors = (rows / lanes).ceil();
    let pieces =
        |tensor| vectors.max(rows / run(&problem.rows, tensor, problem.sizes[tensor]) as f64);
    let arithmetic = vectors * columns * depth * problem.kernels.width as f64 / 2.0;
    let reads_right_in_place = problem.depth.contiguous_axis(RIGHT, problem.sizes[RIGHT]).is_some();
    let interleaving = if reads_right_in_place { 0.0 } else { columns / 2.0 };
    let reading = (pieces(LEFT).min(MOST_LOADS_PER_VECTOR * vectors) + interleaving) * depth;
    arithmetic + reading + STORE_CYCLES * pieces(OUTPUT) * columns
}

/// How many of the leading elements of `group` are contiguous in `tensor`.
fn run(group: &Group, tensor: usize, size: usize) -> usize {
    let mut run = 1;
    for axis in &group.axes {
        if axis.strides[tensor] != (run * size) as isize {
            break;
        }
        run *= axis.extent;
    }
    run
}

/// The position of a depth axis along which to lay vectors, if the output is too thin for tiles.
fn dot_axis(problem: &Problem) -> Option<usize> {
    let [rows, columns, _] = problem.dimensions();
    let (lanes, sizes) = (problem.kernels.lanes, problem.sizes);
    // A few vectors are cheap to pack, if they meet many others.
    let factors: &[usize] = match (rows, columns) {
        (LEAST_DOT_REUSE.., 2..=THIN) | (THIN.., 1) => &[LEFT],
        (2..=THIN, LEAST_DOT_REUSE..) | (1, THIN..) => &[RIGHT],
        _ => &[LEFT, RIGHT],
    };
    let position = problem.depth.axes.iter().position(|axis| {
        factors.iter().all(|&factor| axis.strides[factor] == sizes[factor] as isize)
    })?;
    let vectors = problem.depth.axes[position].extent / lanes;
    let packs = (problem.depth.axes[position].strides.iter().zip(sizes).take(2))
        .any(|(&stride, size)| stride != size as isize);
    let least =
        if packs && rows.min(columns) > 1 { LEAST_PACKED_DOT_VECTORS } else { LEAST_DOT_VECTORS };
    // Packing a matrix that is used once costs more than vectors that are partly empty.
    let nearly_fills = problem.depth.axes[position].extent >= lanes - lanes / 4;
    let is_thin = rows.min(columns) == 1 && nearly_fills
        || rows.min(columns) <= THIN && vectors >= least
        || rows.max(columns) <= SMALL_OUTPUT && vectors >= LEAST_SMALL_DOT_VECTORS;
    is_thin.then_some(position)
}

impl Strategy {
    /// Orders and tiles the axes of an [oriented](orient) problem.
    pub fn choose(problem: &mut Problem, budget: &Budget, threads: usize) -> Self {
        if dot_axis(problem).is_some() && problem.rows.len() < problem.columns.len() {
            problem.transpose();
        }
        let access = order(problem, budget.choices.packing);
        let workers = budget.workers(threads, problem.cycles());
        let summation = tile(problem, budget, access, workers);
        let is_staged = summation != Summation::Direct;
        let splits_depth = summation == Summation::SplitK;

        let [rows, columns, depth] = problem.dimensions();
        let size = problem.kernels.size;
        let row_axis = row_axis_to_transpose(problem).filter(|_| access == LeftAccess::Packed);
        if let Some(position) = row_axis {
            problem.rows.axes[position..].rotate_left(1);
        }
        let heavier = |factor: usize, across: usize| if depth > across { factor } else { OUTPUT };
        problem.rows.walk_along(heavier(LEFT, columns));
        problem.columns.walk_along(heavier(RIGHT, rows));
        problem.depth.walk_along(if rows >= columns { LEFT } else { RIGHT });
        problem.batch.walk_along(OUTPUT);
        let windows = [LEFT, RIGHT].map(|factor| Window::new(problem, factor));

        let steps = [LEFT, RIGHT].map(|factor| problem.depth.single_stride(factor));
        let unit = Some(size as isize);
        let uses_dots = access == LeftAccess::Dots && steps[LEFT] == unit;
        let left = match steps[LEFT] {
            Some(step) if uses_dots => Left::InPlace(step),
            Some(step)
                if access == LeftAccess::InPlace && problem.rows.single_stride(LEFT) == unit =>
            {
                Left::InPlace(step)
            }
            _ if row_axis.is_some()
                && is_unit(problem, &problem.rows, problem.rows.axes.len() - 1, LEFT) =>
            {
                Left::TransposedFromRows
            }
            _ => depth_axis_to_transpose(problem).map_or(Left::Copied, Left::TransposedFromDepth),
        };
        let right =
            if uses_dots { right_for_dots(problem) } else { right_for_tiles(problem, budget) };

        let (row_blocks, depth_blocks) = (problem.rows.blocks(), problem.depth.blocks());
        let units = problem.batch.blocks() * problem.columns.blocks() * row_blocks;
        let packs_for_dots = uses_dots && right == Right::Columns;
        let tiers = 1 + usize::from(needs_tiers(problem));
        let padded_rows = problem.rows.block_len().next_multiple_of(problem.kernels.lanes);
        let sums_bytes = tiers * padded_rows * problem.columns.block_len() * size;
        Self {
            left,
            right,
            uses_dots,
            is_staged,
            tier_blocks: needs_tiers(problem).then(|| depth_blocks.isqrt()),
            workers: workers.min(if splits_depth { depth_blocks } else { units }),
            splits_depth,
            sweep: match depth_blocks > 1 && !splits_depth {
                _ if problem.batch.block_len() > 1 => 1,
                // Reading the right factor again costs less than fetching the sums again.
                true if problem.rows.block_len() >= TALL_PER_COLUMN * columns
                    && !packs_for_dots =>
                {
                    1
                }
                true if is_staged => (budget.far_bytes / sums_bytes).clamp(1, row_blocks),
                _ => row_blocks,
            },
            windows,
            has_columns_inner: problem.columns.block_len() * problem.depth.block_len() * size
                <= budget.near_bytes / L1_RIGHT_SHARE,
        }
    }
}

/// How the left factor is best read, if its strides turn out to allow it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum LeftAccess {
    Packed,
    InPlace,
    Dots,
}

/// Puts first the axes along which blocks should be numbered.
fn order(problem: &mut Problem, packing: Packing) -> LeftAccess {
    let [rows, columns, depth] = problem.dimensions();
    let (kernels, sizes) = (problem.kernels, problem.sizes);
    if let Some(position) = dot_axis(problem).filter(|_| packing != Packing::Both) {
        problem.depth.axes.swap(0, position);
        problem.rows.sort_by(LEFT);
        return LeftAccess::Dots;
    }
    if depth >= DEEP_PER_COLUMN * columns
        && problem.rows.contiguous_axis(LEFT, sizes[LEFT]).is_some()
    {
        problem.rows.sort_by(LEFT);
    }
    // The left factor can be transposed along any axis, but the right one only copied.
    let right_has_runs = problem.depth.contiguous_axis(RIGHT, sizes[RIGHT]).is_some();
    problem.depth.sort_by(if right_has_runs || columns > rows { RIGHT } else { LEFT });
    if depth >= rows / ROWS_PER_DEPTH
        && problem.columns.contiguous_axis(RIGHT, sizes[RIGHT]).is_some()
    {
        problem.columns.sort_by(RIGHT);
    }
    let is_hardly_reused = match packing {
        Packing::Usual => columns <= MOST_IN_PLACE_TILES * kernels.columns(),
        Packing::Both => false,
        Packing::NotLeft => columns <= SKINNY,
    };
    let has_long_runs = problem.rows.axes.first().is_some_and(|axis| {
        axis.strides[LEFT] == sizes[LEFT] as isize
            && axis.extent >= rows.min(LEAST_IN_PLACE_RUN_TILES * kernels.rows())
    });
    let is_deep = problem.depth.axes[0].extent >= depth.min(STREAMED_DEPTH);
    if is_hardly_reused && has_long_runs && is_deep {
        LeftAccess::InPlace
    } else {
        LeftAccess::Packed
    }
}

/// Where partial sums go.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Summation {
    /// Straight to the output.
    Direct,
    /// To scratch memory, until they are complete.
    Staged,
    /// To scratch memory of each worker, as they share out the depth.
    SplitK,
}

/// Sets the tiles.
fn tile(problem: &mut Problem, budget: &Budget, access: LeftAccess, workers: usize) -> Summation {
    let [rows, columns, depth] = problem.dimensions();
    let (kernels, sizes) = (problem.kernels, problem.sizes);
    let (near, far) = (budget.near_bytes / kernels.size, budget.far_bytes / kernels.size);
    let traffic = |tensor: usize, weight| Traffic { tensor, size: sizes[tensor], weight };

    // With few columns the time goes into reading the left factor. Its blocks are then small enough
    // to share the cache with the next, and shallow if that makes their runs longer.
    let is_skinny = columns <= SKINNY;
    let left_len = if is_skinny { near / STREAMED_BLOCKS } else { near };
    let is_tall = rows > TALL_TILES * kernels.rows();
    let is_shallow = columns <= VERY_SKINNY
        && is_tall
        && problem.depth.contiguous_axis(LEFT, sizes[LEFT]).is_none();
    let most_depth = match access {
        LeftAccess::Dots => DOT_DEPTH_SCALE * budget.depth,
        LeftAccess::InPlace if is_tall => budget.depth.min(STREAMED_DEPTH),
        _ if is_shallow && depth > budget.depth / UNCUT_DEPTH_SHARE => {
            budget.depth.div_ceil(SHALLOW_DEPTH_SHARE)
        }
        _ => (left_len / rows.max(columns)).clamp(budget.depth, MOST_DEPTH_SCALE * budget.depth),
    };
    let depth_tiling = Tiling {
        most: budget.choices.depth.of(most_depth.min(depth)),
        least: 1,
        multiple: kernels.lanes,
        lanes: kernels.lanes,
        is_flat: access != LeftAccess::Packed,
        traffic: [traffic(LEFT, rows), traffic(RIGHT, columns)],
    };
    depth_tiling.apply(&mut problem.depth);
    let (block_depth, depth_blocks) = (problem.depth.block_len(), problem.depth.blocks());

    let matrices = interleaved_matrices(problem, near);
    let is_scattered = 2 * run(&problem.rows, OUTPUT, sizes[OUTPUT]) < kernels.lanes.min(rows);
    // Parts of a sum that went straight to a large addend would each be rounded away.
    let is_staged = access == LeftAccess::Dots
        || !problem.can_write_directly()
        || needs_tiers(problem)
        || matrices > 1
        || (is_scattered || problem.has_addend) && depth_blocks > 1;
    let most_rows = match matrices {
        1 => rows,
        _ => rows.min(near / matrices / columns.min(INTERLEAVED_TILES * kernels.columns())),
    };
    let mut row_tiling = Tiling {
        most: budget.choices.rows.of((left_len / block_depth).min(budget.len).min(most_rows)),
        least: if access == LeftAccess::Dots { DOT_ROWS } else { kernels.lanes },
        multiple: if access == LeftAccess::Dots { DOT_ROWS } else { kernels.rows() },
        lanes: kernels.lanes,
        is_flat: access == LeftAccess::InPlace,
        traffic: [traffic(LEFT, depth), traffic(OUTPUT, columns)],
    };
    row_tiling.apply(&mut problem.rows);
    // The right factor's block is large only to save packing the left one again.
    let repacks_left = depth_blocks > 1 || problem.rows.blocks() > 1;
    let right_len = match (repacks_left, rows > SKINNY && block_depth > LEAST_FAR_DEPTH) {
        (true, true) => far,
        (true, false) => near,
        (false, _) => near / STREAMED_BLOCKS,
    };
    let sums_len = match is_staged {
        true if matrices > 1 => near / matrices,
        true if depth_blocks > 1 => far / STAGED_FAR_SHARE,
        true => near,
        false => usize::MAX,
    };
    let most_columns = (right_len / block_depth).min(budget.len);
    let mut column_tiling = Tiling {
        most: budget
            .choices
            .columns
            .of(most_columns.min(columns))
            .min(sums_len / problem.rows.block_len()),
        least: kernels.columns(),
        multiple: kernels.columns(),
        lanes: 1,
        is_flat: false,
        traffic: [traffic(RIGHT, depth), traffic(OUTPUT, rows)],
    };
    column_tiling.apply(&mut problem.columns);

    let units = |problem: &Problem| {
        problem.batch.blocks() * problem.rows.blocks() * problem.columns.blocks()
    };
    let is_dot_like =
        units(problem) <= MOST_SPLIT_K_BLOCKS && depth / SPLIT_K_DEPTH_RATIO >= rows.max(columns);
    if workers > 1 && is_dot_like && depth_blocks >= 2 * workers {
        return Summation::SplitK;
    }
    if matrices > 1 {
        problem.batch.axes[0].tile = matrices;
    }
    // Halve blocks until they share out evenly, or are too many for it to matter.
    while units(problem) < BALANCED_BLOCKS_PER_WORKER * workers
        && !units(problem).is_multiple_of(workers)
    {
        let lens = [problem.rows.block_len(), problem.columns.block_len()];
        let can_halve = [lens[0] >= 2 * row_tiling.multiple, lens[1] >= 4 * column_tiling.multiple];
        let (tiling, group, len) = match can_halve {
            [false, false] => break,
            [true, true] if lens[0] > lens[1] => (&mut row_tiling, &mut problem.rows, lens[0]),
            [_, true] => (&mut column_tiling, &mut problem.columns, lens[1]),
            [true, false] => (&mut row_tiling, &mut problem.rows, lens[0]),
        };
        tiling.most = len.div_ceil(2).next_multiple_of(tiling.multiple);
        tiling.apply(group);
        if group.block_len() >= len {
            break;
        }
    }
    if is_staged { Summation::Staged } else { Summation::Direct }
}

/// How many matrices of the batch are staged together, because they share the output's cache lines.
fn interleaved_matrices(problem: &Problem, near_len: usize) -> usize {
    let kernels = problem.kernels;
    let Some(axis) = problem.batch.axes.first() else { return 1 };
    let count = axis.extent.min(CACHE_LINE / kernels.size);
    let suits = axis.strides[OUTPUT] == kernels.size as isize
        && count >= LEAST_INTERLEAVED
        && problem.can_write_directly()
        && !problem.has_addend
        && !needs_tiers(problem)
        && count * kernels.rows() * INTERLEAVED_TILES * kernels.columns() <= near_len;
    if suits { count } else { 1 }
}

fn needs_tiers(problem: &Problem) -> bool {
    problem.arithmetic.real().is_float() && problem.depth.blocks() > MOST_PARTS_IN_TURN
}

fn is_unit(problem: &Problem, group: &Group, position: usize, factor: usize) -> bool {
    group.axes[position].viewed[factor] == problem.kernels.size as isize
}

/// Whether the left factor has runs along the lanes that are too short to be worth copying.
fn needs_transposing(problem: &Problem) -> bool {
    2 * run(&problem.rows, LEFT, problem.sizes[LEFT])
        < problem.kernels.lanes.min(problem.rows.len()) + 1
}

/// An axis of the rows, other than the first, along which the left factor has long runs.
fn row_axis_to_transpose(problem: &Problem) -> Option<usize> {
    let lanes = problem.kernels.lanes;
    let position = problem.rows.contiguous_axis(LEFT, problem.sizes[LEFT])?;
    let tile = problem.rows.axes[position].tile;
    // The other axes are padded to whole vectors, which must waste little.
    let others = problem.rows.block_len() / tile;
    let spare = others.next_multiple_of(lanes) - others;
    let is_frugal = spare <= others / PADDING_SHARE
        || problem.columns.len() <= VERY_SKINNY && spare <= others / 2;
    (position > 0
        && needs_transposing(problem)
        && TRANSPOSED_LANES_SHARE * tile > lanes
        && is_frugal)
        .then_some(position)
}

fn depth_axis_to_transpose(problem: &Problem) -> Option<usize> {
    let is_long = |position: usize| {
        TRANSPOSED_LANES_SHARE * problem.depth.axes[position].tile > problem.kernels.lanes
    };
    (0..problem.depth.axes.len()).find(|&position| {
        needs_transposing(problem)
            && is_unit(problem, &problem.depth, position, LEFT)
            && is_long(position)
    })
}

fn right_for_dots(problem: &Problem) -> Right {
    let step = problem.depth.single_stride(RIGHT);
    step.filter(|&step| step == problem.kernels.size as isize)
        .map_or(Right::Columns, Right::InPlace)
}

fn right_for_tiles(problem: &Problem, budget: &Budget) -> Right {
    let size = problem.kernels.size;
    let (block_depth, block_columns) = (problem.depth.block_len(), problem.columns.block_len());
    let is_used_once = problem.rows.len() <= problem.kernels.rows();
    // Packing pays if the block is read again after it has left the cache, or wastes its lines.
    let is_fine_in_place = |step: &isize| match step.unsigned_abs() {
        step if step <= size => {
            problem.rows.blocks() == 1
                || block_depth * block_columns * size <= 2 * budget.near_bytes
        }
        step => {
            step.saturating_mul(block_depth) <= budget.near_bytes / STRIDED_RIGHT_SHARE
                || is_used_once
                    && (block_depth <= MOST_STRIDED_DEPTH
                        || block_columns <= problem.kernels.columns())
        }
    };
    if budget.choices.packing != Packing::Both
        && let Some(step) = problem.depth.single_stride(RIGHT).filter(is_fine_in_place)
    {
        return Right::InPlace(step);
    }
    let has_runs = is_unit(problem, &problem.depth, 0, RIGHT)
        && problem.depth.axes[0].tile >= LEAST_COPIED_RUN;
    if has_runs { Right::Columns } else { Right::Interleaved }
}
