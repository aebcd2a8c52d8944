//! Finds the first greatest element or NaN of each row.

use cutensor_core::DType;
use cutensor_core::nest::Nest;
use cutensor_core::program::{Instruction, Value};

use super::{RESULTS, Rectangle, Step, VALUES};
use crate::Isa;
use crate::simd::{from_lanes, keep_rolled, prefetch_all};

/// A contiguous row is taken in blocks of this many elements, and only the best is searched.
const BLOCK: usize = 512;
/// The elements that are compared at once, of one row or of neighbouring ones.
const LANES: usize = 16;
/// The neighbouring rows whose best elements so far stay in the first cache.
const STRIP: usize = 1024;
const AHEAD_BYTES: usize = 4 << 10;

/// An element as an integer of the same order, in which zeros are equal and every NaN is greatest.
trait Ordered: Copy {
    type Key: Copy + Ord;
    fn key(self) -> Self::Key;
}

macro_rules! ordered {
    (integers $($integer:ty),*) => {$(
        impl Ordered for $integer {
            type Key = Self;
            #[inline(always)]
            fn key(self) -> Self {
                self
            }
        }
    )*};
    ($($float:ty => $bits:ty),*) => {$(
        impl Ordered for $float {
            type Key = $bits;
            #[inline(always)]
            fn key(self) -> $bits {
                let bits = self.to_bits() as $bits;
                let magnitude = bits & <$bits>::MAX;
                let signed = if bits < 0 { magnitude.wrapping_neg() } else { magnitude };
                if magnitude > Self::INFINITY.to_bits() as $bits { <$bits>::MAX } else { signed }
            }
        }
    )*};
}
ordered!(integers u8, i32, i64);
ordered!(half::f16 => i16, half::bf16 => i16, f32 => i32, f64 => i64);

fn kernel<T: Ordered>(isa: Isa) -> unsafe fn(&Rectangle) {
    macro_rules! compiled {
        ($isa:ident) => {{
            compiled_for!(
                $isa,
                unsafe fn run<T: Ordered>(rectangle: &Rectangle) {
                    // SAFETY: the caller's terms.
                    unsafe { search::<T>(rectangle) }
                }
            );
            run::<T>
        }};
    }
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => compiled!(Avx512),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => compiled!(Avx2),
        _ => compiled!(Baseline),
    }
}

pub(super) fn of(nest: &Nest, result: Value, isa: Isa) -> Option<Step> {
    let (program, rank) = (nest.program(), nest.kept_rank());
    let (mut value, counter) = program.argmax_of(result)?;
    if let Instruction::Cast(DType::F32, half) = program.instructions()[value]
        && program.dtype(half).is_half()
    {
        value = half;
    }
    let (Instruction::Load(input), &[len]) =
        (program.instructions()[value], &nest.extents()[rank..])
    else {
        return None;
    };
    let counts_row = nest.counters()[counter]
        .iter()
        .copied()
        .eq((0..=rank).map(|axis| isize::from(axis == rank)));
    let kernel = match nest.inputs()[input].dtype() {
        _ if !counts_row || u32::try_from(len).is_err() => return None,
        DType::U8 => kernel::<u8>(isa),
        DType::I32 => kernel::<i32>(isa),
        DType::I64 => kernel::<i64>(isa),
        DType::F16 => kernel::<half::f16>(isa),
        DType::BF16 => kernel::<half::bf16>(isa),
        DType::F32 => kernel::<f32>(isa),
        DType::F64 => kernel::<f64>(isa),
        _ => return None,
    };
    let rows = (len, nest.inputs()[input].strides[rank]);
    Some(Step { name: "argmax", inputs: [input; 2], rows, leader: VALUES, kernel })
}

/// # Safety
///
/// The rectangle is valid, with values of type `T`.
#[inline(always)]
unsafe fn search<T: Ordered>(rectangle: &Rectangle) {
    let it @ Rectangle { along, rows: (len, stride), .. } = *rectangle;
    for line in 0..it.across.extent {
        let at = |row, position: usize| {
            it.at::<T>(VALUES, line, row).wrapping_offset(position as isize * stride)
        };
        // SAFETY: every element is in a row of the rectangle, and every result is for one.
        unsafe {
            let store =
                |row, position: usize| it.at::<i64>(RESULTS, line, row).write(position as i64);
            if stride == 1 && len >= 2 * LANES {
                for row in 0..along.extent {
                    store(row, first_greatest(std::slice::from_raw_parts(at(row, 0), len)));
                }
            } else if along.strides[VALUES] == size_of::<T>() as isize && along.extent >= LANES {
                for first in (0..along.extent).step_by(STRIP) {
                    let width = STRIP.min(along.extent - first);
                    let strip = |position| std::slice::from_raw_parts(at(first, position), width);
                    let (mut best, mut positions) = ([strip(0)[0].key(); STRIP], [0u32; STRIP]);
                    best.iter_mut().zip(strip(0)).for_each(|(best, element)| *best = element.key());
                    for position in 1..len {
                        prefetch_all(
                            at(first, position + AHEAD_BYTES.div_ceil(width * size_of::<T>())),
                            width,
                        );
                        for ((best, at), element) in
                            best.iter_mut().zip(&mut positions).zip(strip(position))
                        {
                            *at = if element.key() > *best { position as u32 } else { *at };
                            *best = element.key().max(*best);
                        }
                    }
                    (0..width).for_each(|row| store(first + row, positions[row] as usize));
                }
            } else {
                for row in 0..along.extent {
                    let mut best = ((*at(row, 0)).key(), 0);
                    for position in 1..len {
                        let key = (*at(row, position)).key();
                        best = std::hint::select_unpredictable(key > best.0, (key, position), best);
                    }
                    store(row, best.1);
                }
            }
        }
    }
}

#[inline(always)]
fn first_greatest<T: Ordered>(row: &[T]) -> usize {
    let (mut best, mut start) = (row[0].key(), 0);
    for (index, block) in row.chunks(BLOCK).enumerate() {
        let ((groups, rest), mut lanes) = (block.as_chunks::<LANES>(), [best; LANES]);
        for group in groups {
            prefetch_all(group.as_ptr().wrapping_byte_add(AHEAD_BYTES), LANES);
            lanes = from_lanes(|lane| lanes[lane].max(group[lane].key()));
            keep_rolled();
        }
        let greatest = rest
            .iter()
            .map(|element| element.key())
            .fold(lanes.into_iter().fold(best, Ord::max), Ord::max);
        if greatest > best {
            (best, start) = (greatest, index * BLOCK);
        }
    }
    let has_best =
        |group: &&[T; LANES]| group.iter().fold(false, |found, it| found | (it.key() == best));
    start += LANES * row[start..].as_chunks().0.iter().take_while(|group| !has_best(group)).count();
    start + row[start..].iter().take_while(|element| element.key() != best).count()
}
