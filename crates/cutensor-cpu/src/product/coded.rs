//! Recognises a factor that kernels can decode in registers: codes, and perhaps a scale for each group.

use std::ptr::with_exposed_provenance;

use cutensor_core::launch::{Launch, Source};
use cutensor_core::nest::{AxisRole, AxisSet, NestOperand, NestSpec, Product, moving_axes};
use cutensor_core::program::{Instruction, ProgramBuilder, Store, Value};
use cutensor_core::{DType, TensorDescriptor};

use super::kernels::{CHUNK, Code, Codes};
use super::place::{Block, Place};
use crate::loops::LoopPlan;
use crate::{Isa, Threads};

/// A row that is no multiple of [`CHUNK`] ends in scalar code, which a shorter one would not repay.
const LEAST_RAGGED_DEPTH: usize = 4 * CHUNK;

/// The longest group, as no block cuts one.
const LONGEST_GROUP: usize = 1024;

/// A factor of codes that are contiguous along the depth.
#[derive(Clone, Debug)]
pub(super) struct Coded {
    pub code: Code,
    codes: Place,
    scale: Option<Place>,
    /// The free axis that counts the rows of a block.
    pub row_axis: usize,
    pub group_axis: Option<usize>,
    /// The axes within a group: that which picks a nibble, if any, and that of the contiguous codes.
    pub inner_axes: Vec<usize>,
}

impl Coded {
    pub fn of(product: &Product<'_>, side: usize) -> Option<Self> {
        let (nest, multiplicands) = (product.nest, &product.factors[side].multiplicands);
        let place = |value| Place::of(nest, product.source(value)?);
        let dtype = |place: Place| nest.inputs()[place.input].dtype();
        let (value, scale) = match multiplicands[..] {
            _ if product.dtype() != DType::F32 || !product.conditions.is_empty() => return None,
            [only] => (only, None),
            [first, second] if place(second).is_some_and(|it| dtype(it).is_float()) => {
                (first, place(second))
            }
            [first, second] => (second, Some(place(first).filter(|&it| dtype(it).is_float())?)),
            _ => return None,
        };
        let (code, codes, half_axis) = match place(value).map(|place| (dtype(place), place)) {
            Some((DType::BF16, place)) if scale.is_none() => (Code::BF16, place, None),
            Some((DType::F16, place)) if scale.is_none() => (Code::F16, place, None),
            Some((DType::I8, place)) => (Code::I8, place, None),
            Some(_) => return None,
            None => nibbles(product, value)?,
        };

        let strides = &nest.inputs()[codes.input].strides;
        let depth =
            nest.axes(product.axes(AxisRole::Depth)).filter(|&axis| Some(axis) != half_axis);
        let run_axis = depth.clone().find(|&axis| strides[axis] == 1)?;
        let mut others = depth.filter(|&axis| axis != run_axis);
        let (group_axis, None) = (others.next(), others.next()) else { return None };
        let inner_axes: Vec<_> = half_axis.into_iter().chain([run_axis]).collect();
        let free = nest.axes(product.axes(AxisRole::Free(side)));
        let row_axis = free.max_by_key(|&axis| nest.extents()[axis])?;
        let coded = Self { code, codes, scale, row_axis, group_axis, inner_axes };

        let group_len = nest.size(coded.inner_set());
        let fits = match (group_axis, half_axis) {
            (None, None) => {
                group_len.is_multiple_of(CHUNK)
                    || group_len >= LEAST_RAGGED_DEPTH && scale.is_none()
            }
            _ => group_len.is_multiple_of(CHUNK) && group_len <= LONGEST_GROUP,
        };
        let scale_axes = scale.map_or(0, |scale| moving_axes(&nest.inputs()[scale.input].strides));
        // A block has one index along each axis that chooses a row, and these it must have whole.
        let walked = product.axes(AxisRole::Depth) | 1 << row_axis;
        let is_fixed = coded.places().all(|place| place.index_axes(nest) & walked == 0);
        (fits && is_fixed && scale_axes & coded.inner_set() == 0).then_some(coded)
    }

    pub fn places(&self) -> impl Iterator<Item = Place> + use<> {
        [self.codes].into_iter().chain(self.scale)
    }

    pub fn inner_set(&self) -> AxisSet {
        self.inner_axes.iter().fold(0, |axes, axis| axes | 1 << axis)
    }

    /// The summed axes in the order that kernels take them, outermost first.
    pub fn depth_axes(&self) -> Vec<usize> {
        self.group_axis.iter().chain(&self.inner_axes).copied().collect()
    }

    /// The codes of a block that has `extents`.
    ///
    /// # Safety
    ///
    /// The block is one of a launch that meets its terms, and every gathered row exists.
    pub unsafe fn codes(&self, block: Block<'_>, extents: &[usize]) -> Codes {
        let locate = |place: Place| {
            let access = &block.nest.inputs()[place.input];
            let step = |axis: usize| access.strides[axis] * access.dtype().size() as isize;
            // SAFETY: as the caller promises.
            let start = unsafe { place.address(block) }.expect("the rows have been checked");
            (with_exposed_provenance(start), step(self.row_axis), self.group_axis.map_or(0, step))
        };
        let (start, pitch, group_step) = locate(self.codes);
        let (scales, scale_pitch, scale_step) = self.scale.map_or((std::ptr::null(), 0, 0), locate);
        Codes {
            code: self.code,
            start,
            rows: extents[self.row_axis],
            pitch,
            groups: self.group_axis.map_or(1, |axis| extents[axis]),
            group_step,
            group_len: self.inner_axes.iter().map(|&axis| extents[axis]).product(),
            scale_type: self.scale.map(|scale| block.nest.inputs()[scale.input].dtype()),
            scales,
            scale_pitch,
            scale_step,
        }
    }
}

/// Recognises unpacked nibbles by what they compute, since shifts, masks and casts can spell that in
/// many ways. `value` must be a function of one byte and of an index that is 0 or 1; it is tried on all.
fn nibbles(product: &Product<'_>, value: Value) -> Option<(Code, Place, Option<usize>)> {
    let (nest, program) = (product.nest, product.nest.program());
    let reached = program.reached([value], |value| program.instructions()[value].input().is_some());
    let (mut read, mut counted) = (None, 0);
    for instruction in reached.iter().map(|&value| program.instructions()[value]) {
        match instruction {
            Instruction::Counter(counter) => counted |= moving_axes(&nest.counters()[counter]),
            _ if instruction.input().is_some()
                && *read.get_or_insert(instruction) != instruction =>
            {
                return None;
            }
            _ => {}
        }
    }
    let (place, half_axis) = (Place::of(nest, read?)?, nest.axes(counted).next()?);
    let access = &nest.inputs()[place.input];
    let is_pair = nest.size(counted) == 2 && product.role(half_axis) == AxisRole::Depth;
    if !is_pair || access.dtype().size() != 1 || access.strides[half_axis] != 0 {
        return None;
    }

    let (mut builder, mut copies) =
        (ProgramBuilder::new(&[access.dtype()], &[]), vec![0; value + 1]);
    for value in reached {
        copies[value] = match program.instructions()[value] {
            Instruction::Counter(counter) if nest.counters()[counter][half_axis] == 0 => {
                builder.push(Instruction::Constant(DType::I64, 0))
            }
            Instruction::Counter(_) => builder.push(Instruction::Counter(0)),
            instruction if instruction.input().is_some() => builder.push(Instruction::Load(0)),
            instruction => builder.push(instruction.map_operands(|operand| copies[operand])),
        }
        .ok()?;
    }
    let operand = |extents: &[usize], dtype, modes: &[_]| {
        NestOperand::new(TensorDescriptor::contiguous(extents, dtype).ok()?, modes).ok()
    };
    let spec = NestSpec {
        program: builder.finish(vec![Store { output: 0, value: copies[value], row: None }]).ok()?,
        inputs: vec![operand(&[256], access.dtype(), &[1])?],
        outputs: vec![operand(&[2, 256], DType::F32, &[0, 1])?],
        reduced: vec![],
        counters: vec![0],
    };
    let plan = LoopPlan::new(&spec.build().ok()?, &|| 1, Some(0), Isa::Baseline).ok()?;
    let (bytes, mut table): ([u8; 256], _) =
        (std::array::from_fn(|byte| byte as u8), [[0f32; 256]; 2]);
    let (inputs, outputs) = (
        [Source::Address(bytes.as_ptr().expose_provenance())],
        [table.as_mut_ptr().expose_provenance()],
    );
    // SAFETY: the two arrays are the nest's tensors, and under a cap of 0 it needs no workspace.
    unsafe {
        plan.run(
            &Launch { inputs: &inputs, outputs: &outputs, scalars: &[], workspace: 0 },
            &Threads::serial(),
        )
    };

    let offset = (-table[0][0] as i32).clamp(0, 16);
    let unpacks = |&byte: &u8| {
        [byte & 15, byte >> 4].map(|nibble| (i32::from(nibble) - offset) as f32)
            == [table[0][usize::from(byte)], table[1][usize::from(byte)]]
    };
    bytes.iter().all(unpacks).then_some((Code::Nibbles { offset }, place, Some(half_axis)))
}
