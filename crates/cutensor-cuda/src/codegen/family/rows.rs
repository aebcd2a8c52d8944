//! Any nest with reduced axes.
//!
//! A reduction's *level* is one more than the highest among the reductions that it depends on. A
//! team passes over its row once for each level, and once more if an output is written at each
//! point. What is constant along a row is kept in arrays `row5`, with one element for each lane.
//!
//! When rows are long and few, each is cut into interleaved parts and each pass is a launch. A
//! launch rebuilds the lower levels from the parts' results, always in the same order.

use cutensor_core::nest::Nest;
use cutensor_core::program::{Instruction, Store, Value};
use cutensor_core::{BinaryOp, ReductionOp, Result};

use super::Machine;
use super::partials::Partials;
use super::teams::Teams;
use crate::codegen::Kernel;
use crate::codegen::evaluate::{Targets, Turns};
use crate::codegen::expression::{self, value_type};
use crate::codegen::variation::Choice;
use crate::codegen::writer::{Emit, KnownValues, Writer, emit};

/// A program of several passes pays a launch for each if split, so its rows must be this long.
const LONG_ROW: usize = 1 << 18;
/// With fewer points than this for each multiprocessor, any shape takes the time of a launch.
const SMALL_SHARE: usize = 1024;

#[derive(Clone, Copy)]
struct Reduction {
    value: Value,
    operator: ReductionOp,
    operand: Value,
}

/// The reductions of each level, lowest first.
fn levels(nest: &Nest) -> Vec<Vec<Reduction>> {
    let mut levels: Vec<Vec<Reduction>> = Vec::new();
    let mut level_of = Vec::new();
    for (value, &instruction) in nest.program().instructions().iter().enumerate() {
        let mut level = instruction.operands().map(|operand| level_of[operand]).max().unwrap_or(0);
        if let Instruction::Reduce(operator, operand) = instruction {
            levels.resize_with(levels.len().max(level + 1), Vec::new);
            levels[level].push(Reduction { value, operator, operand });
            level += 1;
        }
        level_of.push(level);
    }
    levels
}

/// A nest's stores, by how often they are made.
struct Stores {
    at_points: Vec<Store>,
    for_rows: Vec<Store>,
}

fn stores(nest: &Nest) -> Stores {
    let is_at_points = |store: &&Store| nest.moves_in_row(&nest.outputs()[store.output].strides);
    let (at_points, for_rows) = nest.program().stores().iter().partition(is_at_points);
    Stores { at_points, for_rows }
}

/// Whether splitting rows would take more than two launches.
fn has_several_passes(nest: &Nest) -> bool {
    levels(nest).len() + usize::from(!stores(nest).at_points.is_empty()) > 1
}

/// Every block of a later pass reads all the parts' results, so with several passes they are few.
fn most_parts(nest: &Nest, teams: &Teams) -> usize {
    if has_several_passes(nest) { teams.steps(nest).isqrt() } else { usize::MAX }
}

/// The teams, and the parts if rows are split.
fn shape(nest: &Nest, machine: Machine, choice: Option<Choice>) -> (Teams, Option<Partials<'_>>) {
    let mut teams = Teams::new(nest, machine);
    let parts = match choice {
        Some(Choice::Parts(parts)) => parts,
        _ if has_several_passes(nest) && nest.reduced_size() < LONG_ROW => 1,
        _ => teams.parts_wanted(nest, machine).min(most_parts(nest, &teams)),
    };
    let partials = Partials::new(nest, parts, machine.workspace_cap);
    if partials.is_none() {
        teams = teams.enlarged(nest, machine);
    }
    if let Some(Choice::ThreadsPerRow(members)) = choice {
        teams.members = members;
    }
    (teams, partials)
}

pub(super) fn choices(nest: &Nest, machine: Machine) -> Vec<Choice> {
    if nest.kept_size().saturating_mul(nest.reduced_size()) < machine.multiprocessors * SMALL_SHARE
    {
        return vec![];
    }
    let (default, partials) = shape(nest, machine, None);
    let teams = Teams::new(nest, machine);
    let (wanted, most) = (teams.parts_wanted(nest, machine), most_parts(nest, &teams));
    let mut choices = Vec::new();
    // Rows that fill the machine whole gain nothing from a split.
    if wanted > 1 {
        let most = most.min(teams.steps(nest) / teams.members);
        choices = Partials::choices(nest, partials, wanted, most, machine.workspace_cap);
    }
    choices.extend(default.other_sizes(nest).map(Choice::ThreadsPerRow));
    choices
}

pub(super) fn generate(
    nest: &Nest,
    machine: Machine,
    choice: Option<Choice>,
) -> Result<(Vec<Kernel>, usize)> {
    let (teams, partials) = shape(nest, machine, choice);
    let (depth, stores_points) = (levels(nest).len(), !stores(nest).at_points.is_empty());
    let Some(partials) = partials else {
        let why = format!("row kernel, {}", teams.describe());
        let mut kernel = RowKernel::new(nest, &teams);
        levels(nest).iter().for_each(|level| kernel.reduce(level));
        return Ok((vec![kernel.store_and_finish(why, 1)?], 0));
    };

    let why = format!("row kernel in {} parts, {}", partials.parts, teams.describe());
    let mut launches = Vec::new();
    for (done, level) in levels(nest).iter().enumerate() {
        let mut kernel = RowKernel::resuming(nest, &teams, partials, done);
        kernel.reduce(level);
        kernel.save(level, partials);
        launches.push(kernel.writer.finish(why.clone(), teams.threads, partials.parts)?);
    }
    launches.push(if stores_points {
        RowKernel::resuming(nest, &teams, partials, depth).store_and_finish(why, partials.parts)?
    } else {
        second_stage(nest, partials)?
    });
    Ok((launches, partials.bytes()))
}

/// The launch that combines every reduction's parts and writes each row's outputs.
pub(super) fn second_stage(nest: &Nest, partials: Partials) -> Result<Kernel> {
    let teams = Teams::combining(nest, partials.parts);
    let why = format!("second stage, combining {} parts in a fixed order", partials.parts);
    RowKernel::resuming(nest, &teams, partials, usize::MAX).store_and_finish(why, 1)
}

struct RowKernel<'a> {
    nest: &'a Nest,
    teams: &'a Teams,
    writer: Writer<'a>,
    /// The values that have a `row` array.
    known: KnownValues,
    /// Whether the whole team has read an input that a store for the row may overwrite.
    has_read_output: bool,
}

impl Emit for RowKernel<'_> {
    fn line(&mut self, line: &str) {
        self.writer.line(line);
    }
}

impl<'a> RowKernel<'a> {
    /// Finds the thread's `row` and its place as a `member`. A thread with no row is not `active`,
    /// but stays for the shuffles and barriers.
    fn new(nest: &'a Nest, teams: &'a Teams) -> Self {
        let mut writer = Writer::new(nest, teams.blocks(nest));
        let per_block = teams.teams_per_block();
        let (member_shift, team_shift) =
            if teams.is_across { (per_block.ilog2(), 0) } else { (0, teams.members.ilog2()) };
        for (name, value) in [
            ("members", teams.members),
            ("member_shift", member_shift as usize),
            ("teams", per_block),
            ("team_shift", team_shift as usize),
        ] {
            writer.arguments.fixed("u32", name, 4, &[value as u64]);
        }
        writer.line("const u32 member = threadIdx.x >> a.member_shift & a.members - 1;");
        writer.line(
            "const Index row = block * a.teams + (threadIdx.x >> a.team_shift & a.teams - 1);",
        );
        let rows = writer.size("rows", teams.rows(nest));
        writer.split("row", &teams.row_axes, teams.row_lanes);
        let live = teams
            .row_axes
            .iter()
            .filter_map(|&axis| Some(format!(" && i{axis} < {}", writer.live_length(axis)?)));
        let live: String = live.collect();
        emit!(writer, "const bool active = row < {rows}{live};");
        Self { nest, teams, writer, known: KnownValues::new(), has_read_output: false }
    }

    /// Starts with the lowest `done` levels rebuilt from their parts.
    fn resuming(nest: &'a Nest, teams: &'a Teams, partials: Partials, done: usize) -> Self {
        let mut kernel = Self::new(nest, teams);
        for level in levels(nest).iter().take(done) {
            kernel.start(level);
            let parts = kernel.writer.size("parts", partials.parts);
            let head =
                format!("for (Index part = member; active && part < {parts}; part += a.members)");
            kernel.block(&head, |kernel| {
                for reduction in level {
                    let cell =
                        partials.cell(&mut kernel.writer, reduction.value, "part", teams.row_lanes);
                    kernel.for_each_existing_row(&kernel.accumulate(reduction, &cell));
                }
            });
            kernel.combine(level);
        }
        kernel
    }

    /// The element of a `row` array for the current lane.
    fn element(&self, value: Value) -> String {
        format!("row{value}[{}]", if self.teams.row_lanes.width > 1 { "lane" } else { "0" })
    }

    fn declare(&mut self, value: Value) {
        let kind = value_type(self.nest.program().dtype(value));
        emit!(self.writer, "{kind} row{value}[{}] = {{}};", self.teams.row_lanes.width);
        self.known.insert(value, self.element(value));
    }

    /// Emits `statement` for each lane of the thread's pack of rows.
    fn for_each_row_lane(&mut self, statement: &str) {
        match self.teams.row_lanes.width {
            1 => self.line(statement),
            width => self.unrolled("lane", width, |kernel| kernel.line(statement)),
        }
    }

    /// The same, but not for the lanes past the last row, which have no memory.
    fn for_each_existing_row(&mut self, statement: &str) {
        self.for_each_row_lane(&format!("{}{statement}", self.teams.row_lanes.guard()));
    }

    fn start(&mut self, level: &[Reduction]) {
        for &Reduction { value, operator, .. } in level {
            self.declare(value);
            let identity = expression::identity(operator, self.nest.program().dtype(value));
            self.for_each_row_lane(&format!("{} = {identity};", self.element(value)));
        }
    }

    fn accumulate(&self, reduction: &Reduction, operand: &str) -> String {
        let (total, dtype) =
            (self.element(reduction.value), self.nest.program().dtype(reduction.value));
        format!(
            "{total} = {};",
            expression::binary(reduction.operator.combiner(), dtype, &total, operand)
        )
    }

    /// Gives every member the team's results.
    fn combine(&mut self, level: &[Reduction]) {
        for &Reduction { value, operator, .. } in level {
            let (total, dtype) = (self.element(value), self.nest.program().dtype(value));
            let (kind, combined) =
                (value_type(dtype), expression::binary(operator.combiner(), dtype, "x", "y"));
            let statement = format!(
                "{total} = combine_team({total}, 1u << a.member_shift, \
                 a.members << a.member_shift, \
                 []({kind} x, {kind} y) -> {kind} {{ return {combined}; }});"
            );
            self.for_each_row_lane(&statement);
        }
    }

    fn reduce(&mut self, level: &[Reduction]) {
        let program = self.nest.program();
        self.start(level);
        let mut targets = Targets::default();
        for reduction in level {
            match (reduction.operator, program.instructions()[reduction.operand]) {
                (ReductionOp::Sum, Instruction::Binary(BinaryOp::Mul, x, y)) => {
                    let (total, dtype) = (self.element(reduction.value), program.dtype(x));
                    let sum =
                        expression::multiply_add(dtype, &format!("v{x}"), &format!("v{y}"), &total);
                    targets.values.extend([x, y]);
                    targets.statements.push(format!("{total} = {sum};"));
                }
                _ => {
                    targets.values.push(reduction.operand);
                    targets
                        .statements
                        .push(self.accumulate(reduction, &format!("v{}", reduction.operand)));
                }
            }
        }
        self.pass(&targets);
        self.combine(level);
    }

    /// Evaluates `targets` at the thread's points of its part of the row.
    fn pass(&mut self, targets: &Targets) {
        self.hoist(targets);
        let Teams { row_lanes, step_lanes, step_axes, is_across, .. } = self.teams;
        let lanes = if *is_across { *row_lanes } else { *step_lanes };
        self.writer.block("if (active)", |writer| {
            let steps = writer.live_packs("steps", step_axes, *step_lanes);
            let turns = Turns::new(self.nest, lanes, &self.known, targets);
            writer.line("const Index stride = gridDim.z * a.members;");
            writer.line("#pragma unroll 1");
            let head = format!(
                "for (Index start = blockIdx.z * a.members + member; start < {steps}; \
                 start += stride * {})",
                turns.count
            );
            writer.block(&head, |writer| {
                turns.evaluate(writer, |writer, body| {
                    writer.line("const Index step = start + turn * stride;");
                    writer.block(&format!("if (turn == 0 || step < {steps})"), |writer| {
                        writer.split("step", step_axes, *step_lanes);
                        body(writer);
                    });
                });
            });
        });
    }

    /// Loop-invariant code motion: computes once what `targets` needs and is constant along the row.
    fn hoist(&mut self, targets: &Targets) {
        let (nest, program) = (self.nest, self.nest.program());
        let varies = nest.varying();
        let is_literal = |value: Value| {
            matches!(
                program.instructions()[value],
                Instruction::Constant(..) | Instruction::Scalar(_)
            )
        };
        let mut values = program.reached(targets.roots(), |value| !varies[value]);
        values.retain(|&value| {
            !varies[value] && !is_literal(value) && !self.known.contains_key(&value)
        });
        if values.is_empty() {
            return;
        }
        let known = self.known.clone();
        self.has_read_output |= program
            .reached(values.clone(), |value| known.contains_key(&value))
            .into_iter()
            .filter_map(|value| program.instructions()[value].input())
            .any(|input| {
                (0..nest.outputs().len()).any(|output| nest.allows_in_place(input, output))
            });
        values.iter().for_each(|&value| self.declare(value));
        let statements =
            values.iter().map(|&value| format!("{} = v{value};", self.element(value))).collect();
        let (lanes, targets) =
            (self.teams.row_lanes, Targets { values, statements, stores: vec![] });
        self.writer.block("if (active)", |writer| writer.evaluate(lanes, &known, &targets));
    }

    fn save(&mut self, level: &[Reduction], partials: Partials) {
        let lanes = self.teams.row_lanes;
        self.block("if (active && member == 0)", |kernel| {
            for &Reduction { value, .. } in level {
                let cell = partials.cell(&mut kernel.writer, value, "blockIdx.z", lanes);
                kernel.for_each_existing_row(&format!("{cell} = {};", kernel.element(value)));
            }
        });
    }

    fn store_and_finish(mut self, why: String, parts: usize) -> Result<Kernel> {
        let Stores { at_points, for_rows } = stores(self.nest);
        if !at_points.is_empty() {
            self.pass(&Targets::storing(at_points));
        }
        if !for_rows.is_empty() {
            if self.has_read_output {
                self.writer.line("__syncthreads();");
            }
            self.writer.block("if (active && member == 0 && blockIdx.z == 0)", |writer| {
                writer.evaluate(self.teams.row_lanes, &self.known, &Targets::storing(for_rows));
            });
        }
        self.writer.finish(why, self.teams.threads, parts)
    }
}
