//! How the threads of a block divide into teams, each of which reduces one row or pack of rows.
//! A team is a thread, part of a warp, or several warps.

use cutensor_core::nest::Nest;

use super::{Machine, THREADS};
use crate::codegen::axes::{memory_order, reach};
use crate::codegen::lanes::{Lanes, tensors};
use crate::codegen::weight::weight;

const WARP: usize = 32;
const SECTOR_BYTES: usize = 32;
/// Threads that together cover a cache line when each takes a full pack.
const THREADS_PER_LINE: usize = 8;
/// The threads that keep a multiprocessor busy.
const THREADS_PER_MULTIPROCESSOR: usize = 2048;
/// Split rows make about this many times the blocks that the machine runs at once.
const WAVES: usize = 2;
/// The block for a few long rows. It leaves a thread 64 registers, so only light programs get it.
const LARGE_BLOCK: usize = 1024;
const LIGHT_WEIGHT: usize = 64;
/// The steps that a thread should have to itself, to repay combining with its team.
const STEPS_PER_THREAD: usize = 4;

#[derive(Clone)]
pub(super) struct Teams {
    /// The kept axes, in the order that teams take rows.
    pub row_axes: Vec<usize>,
    pub row_lanes: Lanes,
    /// The reduced axes, in the order that a team steps through a row.
    pub step_axes: Vec<usize>,
    pub step_lanes: Lanes,
    /// Whether neighbouring threads take neighbouring rows, not neighbouring steps of one row.
    pub is_across: bool,
    /// Threads of a team, a power of two.
    pub members: usize,
    /// Threads of a block.
    pub threads: usize,
}

impl Teams {
    /// Lays threads along the fastest axis of the largest tensor, so that its accesses coalesce.
    pub fn new(nest: &Nest, machine: Machine) -> Self {
        let in_row =
            tensors(nest).enumerate().filter(|(_, access)| nest.moves_in_row(&access.strides));
        let (leader, largest) =
            in_row.max_by_key(|(_, access)| reach(nest, &access.strides)).unzip();
        let fastest = largest.and_then(|access| memory_order(&access.strides).pop());
        let fastest = fastest.unwrap_or(nest.extents().len() - 1);
        let ordered = |axes: std::ops::Range<usize>| {
            let mut axes: Vec<usize> = axes.collect();
            // Rows that read the same part of the largest tensor run side by side, and share it in the cache.
            let is_shared = |axis: usize| {
                axis < nest.kept_rank() && largest.is_some_and(|it| it.strides[axis] == 0)
            };
            axes.sort_by_key(|&axis| (axis == fastest, is_shared(axis)));
            axes
        };
        let is_across = fastest < nest.kept_rank();
        let mut lanes = Lanes::along(nest, fastest);
        if let Some((leader, largest)) = leader.zip(largest) {
            if !is_across {
                lanes = lanes.aligned_to(nest, leader);
            } else if lanes.misses_rows_of(largest) && nest.extents()[fastest] >= WARP {
                // A thread keeps its rows at every step, so no cut stays aligned. Single elements
                // at least coalesce.
                lanes = Lanes::SINGLE;
            }
        }
        let mut teams = Self {
            row_axes: ordered(0..nest.kept_rank()),
            row_lanes: if is_across { lanes } else { Lanes::SINGLE },
            step_axes: ordered(nest.kept_rank()..nest.extents().len()),
            step_lanes: if is_across { Lanes::SINGLE } else { lanes },
            is_across,
            members: 1,
            threads: THREADS,
        };
        let (rows, steps) = (teams.rows(nest), teams.steps(nest));
        let to_fill_machine = (machine.multiprocessors * THREADS_PER_MULTIPROCESSOR).div_ceil(rows);
        let worthwhile = steps.div_ceil(STEPS_PER_THREAD);
        let members = if is_across {
            let run = nest.extents()[fastest];
            let run_bytes = run * largest.map_or(1, |access| access.dtype().size());
            let line = if lanes.width > 1 { THREADS_PER_LINE } else { WARP };
            let most = THREADS / run.div_ceil(lanes.width).next_power_of_two().min(line);
            // Where a run of rows is under a sector, the rest of the sector is the next steps.
            let wanted = if run_bytes < SECTOR_BYTES { most } else { to_fill_machine };
            wanted.min(most).min(worthwhile)
        } else {
            // A team that outgrows a warp needs barriers, so its threads need more steps each.
            let wanted = to_fill_machine.max(WARP).max(worthwhile / STEPS_PER_THREAD);
            wanted.min(worthwhile).max(steps.min(THREADS_PER_LINE))
        };
        teams.members = members.min(THREADS).next_power_of_two();
        teams
    }

    /// Larger teams, if a few blocks would otherwise have long rows to themselves.
    pub fn enlarged(self, nest: &Nest, machine: Machine) -> Self {
        let program = nest.program();
        let growth = LARGE_BLOCK / self.threads;
        let is_light = weight(program) * self.row_lanes.width <= LIGHT_WEIGHT
            && (0..program.instructions().len()).all(|value| !program.dtype(value).is_complex());
        let is_starved = self.blocks(nest) <= machine.multiprocessors
            && self.steps(nest) >= self.members * growth * STEPS_PER_THREAD;
        if is_light && is_starved {
            return Self { members: self.members * growth, threads: LARGE_BLOCK, ..self };
        }
        self
    }

    /// Other numbers of members for the same block, the nearest first. Each member has a step.
    pub fn other_sizes(&self, nest: &Nest) -> impl Iterator<Item = usize> {
        // Across rows, it takes two teams side by side to use the whole of a sector.
        let in_block = if self.is_across { self.threads / 2 } else { self.threads };
        let (members, most) = (self.members, in_block.min(self.steps(nest)));
        let sizes = [2 * members, members / 2, 4 * members, members / 4].into_iter();
        sizes.filter(move |size| (1..=most).contains(size))
    }

    /// Teams that only combine `parts` partial results for each row.
    pub fn combining(nest: &Nest, parts: usize) -> Self {
        Self {
            row_axes: (0..nest.kept_rank()).collect(),
            row_lanes: Lanes::SINGLE,
            step_axes: (nest.kept_rank()..nest.extents().len()).collect(),
            step_lanes: Lanes::SINGLE,
            is_across: true,
            members: parts.div_ceil(STEPS_PER_THREAD).next_power_of_two().min(THREADS),
            threads: THREADS,
        }
    }

    /// Packs of rows.
    pub fn rows(&self, nest: &Nest) -> usize {
        self.row_lanes.packs(nest, &self.row_axes)
    }

    /// Packs of points in a row.
    pub fn steps(&self, nest: &Nest) -> usize {
        self.step_lanes.packs(nest, &self.step_axes)
    }

    pub fn teams_per_block(&self) -> usize {
        self.threads / self.members
    }

    pub fn blocks(&self, nest: &Nest) -> usize {
        self.rows(nest).div_ceil(self.teams_per_block())
    }

    /// Into how many parts to cut each row so that the machine is full and threads still have work.
    pub fn parts_wanted(&self, nest: &Nest, machine: Machine) -> usize {
        let blocks_to_fill =
            WAVES * machine.multiprocessors * THREADS_PER_MULTIPROCESSOR / self.threads;
        // Each lane of a pack of rows is combined by itself, and needs steps to repay that.
        let least_steps = STEPS_PER_THREAD * self.row_lanes.width.max(2);
        let worthwhile = self.steps(nest) / (self.members * least_steps);
        (blocks_to_fill / self.blocks(nest)).min(worthwhile)
    }

    /// How explanations put it.
    pub fn describe(&self) -> String {
        let (direction, lanes) =
            if self.is_across { ("across", self.row_lanes) } else { ("along", self.step_lanes) };
        let team = match self.members {
            1 => "a thread".to_owned(),
            members => format!("{members} threads"),
        };
        format!("{team} for each row, reading {direction} rows {}", lanes.describe())
    }
}
