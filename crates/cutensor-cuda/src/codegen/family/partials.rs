//! Split-K: a long reduction is cut into parts, whose partial results pass through the workspace to a
//! second launch. That adds them in a fixed order, so unlike atomics it gives the same bits on every run.

use cutensor_core::launch::WORKSPACE_ALIGNMENT;
use cutensor_core::nest::Nest;
use cutensor_core::program::{Instruction, Value};

use crate::codegen::arguments::Binding;
use crate::codegen::axes::dense_strides;
use crate::codegen::expression::value_type;
use crate::codegen::lanes::Lanes;
use crate::codegen::variation::Choice;
use crate::codegen::writer::Writer;

/// Fewer parts than this do not repay a second launch.
const MIN_PARTS: usize = 4;
/// The limit of a grid along z.
const MAX_PARTS: usize = 65_535;

/// For each `Reduce`, an array of one value for each part and row.
#[derive(Clone, Copy)]
pub(super) struct Partials<'a> {
    nest: &'a Nest,
    pub parts: usize,
}

impl<'a> Partials<'a> {
    /// Up to `wanted` parts, as `workspace_cap` allows; `None` if too few are left to be of use.
    pub fn new(nest: &'a Nest, wanted: usize, workspace_cap: usize) -> Option<Self> {
        std::iter::successors(Some(wanted.min(MAX_PARTS)), |parts| Some(parts / 2))
            .take_while(|&parts| parts >= MIN_PARTS)
            .map(|parts| Self { nest, parts })
            .find(|partials| partials.bytes() <= workspace_cap)
    }

    /// Twice and half the parts of `default`, or for a sum that is whole, about `wanted` parts.
    /// None has more than `most`.
    pub fn choices(
        nest: &Nest,
        default: Option<Self>,
        wanted: usize,
        most: usize,
        workspace_cap: usize,
    ) -> Vec<Choice> {
        let within_limits = |parts: usize| {
            let partials = Partials::new(nest, parts.min(most), workspace_cap);
            partials.map_or(1, |partials| partials.parts)
        };
        let Some(Self { parts, .. }) = default else {
            let parts = within_limits(wanted.max(MIN_PARTS));
            return Vec::from_iter((parts > 1).then_some(Choice::Parts(parts)));
        };
        let more = Some(2 * parts).filter(|&more| within_limits(more) == more);
        more.into_iter().chain([within_limits(parts / 2)]).map(Choice::Parts).collect()
    }

    pub fn bytes(self) -> usize {
        self.start_of(self.nest.program().instructions().len())
    }

    /// The bytes of the arrays of all earlier values.
    fn start_of(self, value: Value) -> usize {
        let program = self.nest.program();
        (0..value)
            .filter(|&earlier| matches!(program.instructions()[earlier], Instruction::Reduce(..)))
            .map(|earlier| self.parts * self.nest.kept_size() * program.dtype(earlier).size())
            .map(|bytes| bytes.next_multiple_of(WORKSPACE_ALIGNMENT))
            .sum()
    }

    /// The cell of `value` for `part`, at the current row and lane.
    pub fn cell(self, writer: &mut Writer, value: Value, part: &str, lanes: Lanes) -> String {
        let nest = self.nest;
        let kind = format!("{}*", value_type(nest.program().dtype(value)));
        let binding = Binding::Workspace(self.start_of(value));
        let array = writer.arguments.bound(&kind, &format!("partials{value}"), binding);
        let strides = dense_strides(nest, &(0..nest.kept_rank()).collect::<Vec<_>>());
        let row =
            writer.offset("partials", &strides) + &writer.lane_offset("partials", &strides, lanes);
        format!("{array}[{part} * {} + {row}]", writer.size("partials_per_part", nest.kept_size()))
    }
}
