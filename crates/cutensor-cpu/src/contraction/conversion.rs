//! Chains of the interpreter's kernels between a tensor's elements and the kernels' type.

use cutensor_core::program::returns_operand;
use cutensor_core::{DType, UnaryOp};

use crate::Isa;
use crate::kernels::cast::{cast_step, is_nonzero};
use crate::kernels::unary::unary;
use crate::kernels::{Block, Kernel, Slot, least_width};

/// Kernels may handle this many elements, however few they are given.
const LEAST_LEN: usize = least_width(1);

/// Three buffers of scratch memory, each for `len` elements of any type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Buffers {
    start: *mut u8,
    pub len: usize,
}

impl Buffers {
    const ELEMENT_BYTES: usize = 16;

    pub fn bytes(len: usize) -> usize {
        if len == 0 { 0 } else { 3 * len.max(LEAST_LEN) * Self::ELEMENT_BYTES }
    }

    pub fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The buffer that conversions leave alone.
    pub fn raw(self) -> *mut u8 {
        self.start
    }

    fn after_step(self, step: usize) -> *mut u8 {
        self.start.wrapping_add((1 + step % 2) * self.len.max(LEAST_LEN) * Self::ELEMENT_BYTES)
    }
}

/// Casts and an operator, applied to contiguous elements.
#[derive(Clone, Debug, Default)]
pub(super) struct Conversion {
    steps: Vec<Kernel>,
    /// Bytes in an element, before and after.
    sizes: [usize; 2],
}

impl Conversion {
    /// Casts `from` to `through`, applies `operator`, and casts to `to`.
    pub fn new(
        isa: Isa,
        from: DType,
        through: DType,
        operator: UnaryOp,
        to: DType,
    ) -> Option<Self> {
        let mut conversion = Self { steps: vec![], sizes: [from.size(), to.size()] };
        if from == DType::Bool {
            conversion.steps.push(is_nonzero(isa, 1)?);
        }
        conversion.cast(isa, from, through)?;
        if !returns_operand(operator, through) {
            conversion.steps.push(unary(isa, operator, through)?);
            conversion.cast(isa, operator.result_type(through), through)?;
        }
        conversion.cast(isa, through, to)?;
        Some(conversion)
    }

    fn cast(&mut self, isa: Isa, mut from: DType, to: DType) -> Option<()> {
        let keeps_bits = from.is_integer() && to.is_integer() && from.size() == to.size();
        while from != to && !keeps_bits {
            let (kernel, reached) = cast_step(isa, from, to)?;
            self.steps.push(kernel);
            from = reached;
        }
        Some(())
    }

    pub fn is_identity(&self) -> bool {
        self.steps.is_empty()
    }

    /// Converts `count` elements into `to`. The conversion must not be the identity.
    ///
    /// # Safety
    ///
    /// Both have `count` elements, which fit the buffers. Neither is a buffer but the raw one.
    pub unsafe fn run(&self, mut from: *const u8, to: *mut u8, count: usize, buffers: Buffers) {
        // Only the buffers have room for all that kernels may handle.
        let is_short = count < LEAST_LEN;
        // SAFETY: the caller's terms. Each step reads one buffer and writes the other.
        unsafe {
            if is_short {
                std::ptr::copy(from, buffers.after_step(1), count * self.sizes[0]);
                from = buffers.after_step(1);
            }
            for (step, kernel) in self.steps.iter().enumerate() {
                let is_direct = step + 1 == self.steps.len() && !is_short;
                let target = if is_direct { to } else { buffers.after_step(step) };
                kernel(&Block::of(
                    Slot::lines(target, 0),
                    Slot::lines(from.cast_mut(), 0),
                    count,
                    1,
                ));
                from = target;
            }
            if is_short {
                std::ptr::copy(from, to, count * self.sizes[1]);
            }
        }
    }

    /// Returns where the converted elements are: in a buffer, or still at `from`.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub unsafe fn apply(&self, from: *mut u8, count: usize, buffers: Buffers) -> *mut u8 {
        let Some(last) = self.steps.len().checked_sub(1) else { return from };
        // SAFETY: the caller's terms, and the last step does not read the buffer that it writes.
        unsafe { self.run(from, buffers.after_step(last), count, buffers) };
        buffers.after_step(last)
    }
}
