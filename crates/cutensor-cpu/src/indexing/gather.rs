//! Copies the elements or the rows that positions name, and zeros where there are none.

use cutensor_core::DType;
use cutensor_core::nest::Nest;
use cutensor_core::program::{Instruction, Value};

use super::{POSITIONS, RESULTS, Rectangle, Step, VALUES};
use crate::simd::{CACHE_LINE, prefetch, prefetch_all};

/// Whole rows are requested this many ahead, up to so many bytes; the processor foresees the rest.
const ROWS_AHEAD: usize = 4;
const REQUESTED_BYTES: usize = 2 << 10;
/// Single elements are requested this many ahead.
const ELEMENTS_AHEAD: usize = 48;

pub(super) fn of(nest: &Nest, result: Value) -> Option<Step> {
    let at = |value: Value| nest.program().instructions()[value];
    let Instruction::Gather { input, row } = at(result) else { return None };
    let row = if let Instruction::Cast(_, narrow) = at(row) { narrow } else { row };
    let Instruction::Load(positions) = at(row) else { return None };
    let (values, rows) = (&nest.inputs()[input], nest.inputs()[input].rows?);
    let dtype = nest.inputs()[positions].dtype();
    let kernel = match values.dtype().size() {
        // Loops make every true byte 1.
        _ if values.dtype() == DType::Bool || nest.reduced_size() > 1 => return None,
        1 => kernel::<u8>(dtype),
        2 => kernel::<u16>(dtype),
        4 => kernel::<u32>(dtype),
        8 => kernel::<u64>(dtype),
        _ => kernel::<u128>(dtype),
    }?;
    let rows = (rows.count, rows.stride);
    Some(Step { name: "gather", inputs: [input, positions], rows, leader: RESULTS, kernel })
}

fn kernel<T: Copy + Default>(positions: DType) -> Option<unsafe fn(&Rectangle)> {
    Some(match positions {
        DType::I32 => gather::<T, i32>,
        DType::U32 => gather::<T, u32>,
        DType::I64 | DType::U64 => gather::<T, i64>,
        _ => return None,
    })
}

/// # Safety
///
/// The rectangle is valid, with elements as large as `T` and positions of type `P`.
unsafe fn gather<T: Copy + Default, P: Into<i64>>(rectangle: &Rectangle) {
    let it @ Rectangle { along, across, rows: (count, stride), .. } = *rectangle;
    let size = size_of::<T>();
    // SAFETY: every point is in the rectangle, and only rows that exist are read.
    unsafe {
        let source = |line, position| {
            let row: i64 = it.at::<P>(POSITIONS, line, position).read().into();
            let element = it
                .at::<T>(VALUES, line, position)
                .wrapping_offset((row as isize).wrapping_mul(stride));
            ((row as u64) < count as u64).then_some(element)
        };
        if along.strides == [size as isize, 0, size as isize] && along.extent * size >= CACHE_LINE {
            for line in 0..across.extent {
                if let Some(later) = source((line + ROWS_AHEAD).min(across.extent - 1), 0) {
                    prefetch_all(later, along.extent.min(REQUESTED_BYTES / size));
                }
                let (results, bytes) = (it.at::<u8>(RESULTS, line, 0), along.extent * size);
                match source(line, 0) {
                    Some(row) => results.copy_from_nonoverlapping(row.cast(), bytes),
                    None => results.write_bytes(0, bytes),
                }
            }
            return;
        }
        let (shares_positions, is_long) =
            (across.strides[POSITIONS] == 0 && across.extent > 1, along.extent > ELEMENTS_AHEAD);
        for line in 0..across.extent {
            for position in 0..along.extent {
                let element = source(line, position);
                // Lines that share their positions foretell what the next one reads.
                let later = match (is_long, shares_positions) {
                    (false, _) => None,
                    (_, true) => element.map(|it| it.wrapping_byte_offset(across.strides[VALUES])),
                    _ => source(line, (position + ELEMENTS_AHEAD).min(along.extent - 1)),
                };
                later.inspect(|later| prefetch(later.cast()));
                let value = element.map_or(T::default(), |element| element.read_unaligned());
                it.at::<T>(RESULTS, line, position).write_unaligned(value);
            }
        }
    }
}
