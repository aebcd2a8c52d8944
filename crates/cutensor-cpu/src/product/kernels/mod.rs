//! Kernels that read narrow or quantised codes where they lie, and decode them in registers.

pub(super) mod float;
#[cfg(target_arch = "x86_64")]
mod integer;

use cutensor_core::DType;

use crate::Isa;

/// Kernels take the depth this many codes at a time. It is the group of GGUF's Q8_0 and Q4_0.
pub(super) const CHUNK: usize = 32;

/// Rows are requested about this far ahead of those being read.
const AHEAD_BYTES: usize = 4 << 10;

/// How the elements of a factor are stored.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Code {
    BF16,
    F16,
    I8,
    /// The low nibbles of a group's bytes and then the high ones, each less `offset`.
    Nibbles {
        offset: i32,
    },
}

/// Rows of codes, in groups that each have a scale. Pitches and steps are in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Codes {
    pub code: Code,
    pub start: *const u8,
    pub rows: usize,
    pub pitch: isize,
    pub groups: usize,
    pub group_step: isize,
    /// The codes of a group, which are contiguous. It is a multiple of [`CHUNK`], unless there is one
    /// group with no scale and no nibbles.
    pub group_len: usize,
    /// `F16`, `BF16` or `F32`. With none, every scale is one.
    pub scale_type: Option<DType>,
    pub scales: *const u8,
    pub scale_pitch: isize,
    pub scale_step: isize,
}

impl Codes {
    fn depth(&self) -> usize {
        self.groups * self.group_len
    }

    /// Bytes from a row to the one that is requested while `rows` at a time are read.
    fn ahead(&self, rows: usize) -> isize {
        let lead =
            (AHEAD_BYTES / self.pitch.unsigned_abs().max(1)).max(rows).next_multiple_of(rows);
        self.pitch.wrapping_mul(lead as isize)
    }
}

/// Sums of [`Codes`] times columns that are each contiguous, and follow one another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub codes: Codes,
    pub columns: usize,
    /// `f32` for the float kernels, and `i8` for the integer ones.
    pub right: *const u8,
    /// The sums of a column are contiguous.
    pub sums: *mut f32,
    /// Elements from each column of sums to the next.
    pub sums_pitch: usize,
}

/// What the integer kernels need besides. Both tables have an entry for each group of each column.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has the kernels"))]
pub(super) struct IntegerTables {
    pub scales: *const f32,
    /// What undoes the offset that makes the codes unsigned.
    pub corrections: *mut i32,
    /// Scratch memory of [`IntegerKernels::panel_bytes`], aligned to a cache line.
    pub panel: *mut u8,
}

/// Kernels for groups of [`CHUNK`] integer codes on both sides. They sum each group exactly.
///
/// # Safety
///
/// The processor has their instructions, and all that the arguments describe is valid. So are the rows
/// of codes and of sums that come before the first, if there are fewer than `lanes`.
#[derive(Debug)]
pub(super) struct IntegerKernels {
    pub name: &'static str,
    pub lanes: usize,
    /// Writes the corrections, which `multiply` reads.
    pub correct: unsafe fn(&Job, &IntegerTables),
    pub multiply: unsafe fn(&Job, &IntegerTables),
}

impl IntegerKernels {
    /// Those that can run under `isa`, fastest first.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn available(isa: Isa) -> impl Iterator<Item = &'static Self> {
        #[cfg(target_arch = "x86_64")]
        let all = [
            (isa.has_vnni(), &integer::VNNI),
            (isa >= Isa::Avx512, &integer::AVX512),
            (isa >= Isa::Avx2, &integer::AVX2),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let all: [(bool, &Self); 0] = [];
        all.into_iter().filter_map(|(can_run, kernels)| can_run.then_some(kernels))
    }

    /// Room for two vectors of rows: the codes, split into nibbles, and a vector of scales for each part.
    pub fn panel_bytes(&self, groups: usize) -> usize {
        2 * self.lanes * groups * 2 * (CHUNK + size_of::<f32>())
    }
}
