//! Where a block of a tensor is, and the arguments of an excerpt that runs on a block.

use cutensor_core::launch::{Launch, Source};
use cutensor_core::nest::{Access, AxisSet, Excerpt, Nest, moving_axes};
use cutensor_core::program::Instruction;
use cutensor_core::{DType, Scalar};

use crate::loops::LoopPlan;
use crate::{Isa, Threads};

/// The most tensors of each kind, and the most scalars, that an excerpt is given from the stack.
pub(super) const MOST_ARGUMENTS: usize = 32;

/// One block of a run: the index of its first point along each axis.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub nest: &'a Nest,
    pub launch: &'a Launch<'a>,
    pub origin: &'a [usize],
}

impl Block<'_> {
    fn distance(self, strides: &[isize]) -> isize {
        self.origin.iter().zip(strides).map(|(&index, stride)| index as isize * stride).sum()
    }

    fn moved(self, address: usize, access: &Access) -> usize {
        address.wrapping_add_signed(self.distance(&access.strides) * access.dtype().size() as isize)
    }

    fn input(self, input: usize) -> Source {
        match self.launch.inputs[input] {
            Source::Address(address) => {
                Source::Address(self.moved(address, &self.nest.inputs()[input]))
            }
            value @ Source::Value(_) => value,
        }
    }
}

/// An input that is read where it lies. If it is gathered, a block lies within one row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub input: usize,
    /// The input that names the row.
    index: Option<usize>,
}

impl Place {
    /// The place of a load, or of a gather whose rows an input names outright.
    pub fn of(nest: &Nest, read: Instruction) -> Option<Self> {
        let (input, instructions) = (read.input()?, nest.program().instructions());
        let index = match read {
            Instruction::Gather { row, .. } => {
                let row =
                    if let Instruction::Cast(_, narrow) = instructions[row] { narrow } else { row };
                let Instruction::Load(index) = instructions[row] else { return None };
                Some(nest.inputs()[index].dtype().is_integer().then_some(index)?)
            }
            Instruction::Load(_) if !nest.inputs()[input].is_uniform() => None,
            _ => return None,
        };
        Some(Self { input, index })
    }

    pub fn is_gathered(self) -> bool {
        self.index.is_some()
    }

    /// The axes along which the row changes.
    pub fn index_axes(self, nest: &Nest) -> AxisSet {
        self.index.map_or(0, |index| moving_axes(&nest.inputs()[index].strides))
    }

    /// The address of the block's first element, unless the tensor has no such row.
    ///
    /// # Safety
    ///
    /// The block is one of a launch that meets its terms.
    pub unsafe fn address(self, block: Block<'_>) -> Option<usize> {
        let (Source::Address(address), access) =
            (block.input(self.input), &block.nest.inputs()[self.input])
        else {
            unreachable!("only a uniform input is passed by value");
        };
        let Some((index, rows)) = self.index.zip(access.rows) else { return Some(address) };
        let row = match block.input(index) {
            Source::Value(value) => value.to_integer()?,
            // SAFETY: the block's first point reads this element.
            Source::Address(address) => unsafe {
                read_integer(address, block.nest.inputs()[index].dtype())
            },
        };
        let row = usize::try_from(row).ok().filter(|&row| row < rows.count)?;
        Some(
            address
                .wrapping_add_signed(row as isize * rows.stride * access.dtype().size() as isize),
        )
    }
}

/// # Safety
///
/// There is an integer of that type at `address`.
unsafe fn read_integer(address: usize, dtype: DType) -> i128 {
    let from = std::ptr::with_exposed_provenance::<u8>(address);
    // SAFETY: as the caller promises.
    unsafe {
        match dtype {
            DType::I8 => from.cast::<i8>().read().into(),
            DType::U8 => from.read().into(),
            DType::I16 => from.cast::<i16>().read().into(),
            DType::U16 => from.cast::<u16>().read().into(),
            DType::I32 => from.cast::<i32>().read().into(),
            DType::U32 => from.cast::<u32>().read().into(),
            // Cast to `I64`, a larger `U64` is no row either.
            _ => from.cast::<i64>().read().into(),
        }
    }
}

/// An excerpt of the nest, planned for blocks of one shape on one thread.
#[derive(Debug)]
pub(super) struct Pass {
    plan: LoopPlan,
    inputs: Vec<usize>,
}

impl Pass {
    pub fn new(excerpt: Excerpt, cap: usize, isa: Isa) -> Option<Self> {
        let plan = LoopPlan::new(&excerpt.nest, &|| 1, Some(cap), isa).ok()?;
        Some(Self { plan, inputs: excerpt.inputs })
    }

    pub fn workspace_bytes(&self) -> usize {
        self.plan.workspace_bytes()
    }

    /// Writes a factor's values for `block` to `target`.
    ///
    /// # Safety
    ///
    /// The block is one of a launch that meets its terms, and has the planned shape. `target` and
    /// `workspace` are the caller's own, and have the room that was planned.
    pub unsafe fn evaluate(&self, block: Block<'_>, target: usize, workspace: usize) {
        // SAFETY: as the caller promises.
        unsafe { self.run(block, 0, &[target], workspace) }
    }

    /// Writes the outputs of `block` from its `sums`.
    ///
    /// # Safety
    ///
    /// As for [`evaluate`](Self::evaluate), and no other thread has that block.
    pub unsafe fn finish(&self, block: Block<'_>, sums: usize, workspace: usize) {
        let mut outputs = [0; MOST_ARGUMENTS];
        for (output, access) in block.nest.outputs().iter().enumerate() {
            outputs[output] = block.moved(block.launch.outputs[output], access);
        }
        // SAFETY: as the caller promises.
        unsafe { self.run(block, sums, &outputs[..block.nest.outputs().len()], workspace) }
    }

    unsafe fn run(&self, block: Block<'_>, last_input: usize, outputs: &[usize], workspace: usize) {
        let mut inputs = [Source::Address(last_input); MOST_ARGUMENTS];
        inputs
            .iter_mut()
            .zip(&self.inputs)
            .for_each(|(source, &input)| *source = block.input(input));
        let origins =
            block.nest.counters().iter().map(|it| Scalar::from(block.distance(it) as i64));
        let own = block.launch.scalars.iter().copied().take(block.nest.program().scalars().len());
        let mut scalars = [Scalar::ZERO; MOST_ARGUMENTS];
        scalars.iter_mut().zip(own.chain(origins)).for_each(|(scalar, value)| *scalar = value);
        let launch =
            Launch { inputs: &inputs[..=self.inputs.len()], outputs, scalars: &scalars, workspace };
        // SAFETY: the excerpt reaches only what the block's points do, and the caller's own memory.
        unsafe { self.plan.run(&launch, &Threads::serial()) }
    }
}
