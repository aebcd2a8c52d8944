//! Counters, gathers and scatters: what depends on the position of each point.

use std::sync::atomic::{AtomicI64, Ordering};

use cutensor_core::nest::Rows;

use super::tiling::Tile;
use super::transfer::{Direction, Pattern};
use super::walk::{Axis, Runs, Span, Table};
use crate::kernels::{LANES, Slot};

/// Calls `visit` with the number and the offset of each point of `span`.
#[inline(always)]
fn for_each_point(walk: &[Axis], span: Span, mut visit: impl FnMut(usize, isize)) {
    let stride = walk[0].stride;
    for run in Runs::new(walk, span) {
        (0..run.len)
            .for_each(|step| visit(run.position + step, run.offset + step as isize * stride));
    }
}

/// Writes a counter's value at each point of a tile.
///
/// # Safety
///
/// `target` is a register of `i64` for the tile.
pub unsafe fn count(along: &[Axis], across: &[Axis], tile: Tile, target: Slot) {
    for_each_point(across, tile.across, |line, outer| {
        let values = target.line(line).cast::<i64>();
        // SAFETY: the point is in the tile.
        for_each_point(along, tile.along, |position, inner| unsafe {
            values.add(position).write((outer + inner) as i64);
        });
    });
}

/// Moves each point of a tile between `register` and the row of a tensor that `indices` name. Where
/// there is no such row a load gives zero and a store does nothing.
///
/// # Safety
///
/// The tensor is valid, `indices` holds `i64` for the tile, and `register` has consecutive elements.
pub unsafe fn transfer(
    (pattern, rows): (&Pattern, Rows),
    base: *mut u8,
    tile: Tile,
    indices: Slot,
    register: Slot,
    direction: Direction,
) {
    let transfer = Indexed { pattern, rows, base, tile, indices, register, direction };
    // SAFETY: as the caller promises.
    unsafe {
        match pattern.size {
            1 => transfer.run::<u8>(),
            2 => transfer.run::<u16>(),
            4 => transfer.run::<u32>(),
            8 => transfer.run::<u64>(),
            _ => transfer.run::<u128>(),
        }
    }
}

/// One call of [`transfer`], whose terms are those of every unsafe method here. `T` is as large as an element.
#[derive(Clone, Copy)]
struct Indexed<'a> {
    pattern: &'a Pattern,
    rows: Rows,
    base: *mut u8,
    tile: Tile,
    indices: Slot,
    register: Slot,
    direction: Direction,
}

impl Indexed<'_> {
    /// The start of the row that a point of the tile names, if there is one.
    #[inline(always)]
    unsafe fn row<T>(self, line: usize, position: usize) -> Option<*mut T> {
        // SAFETY: see the type.
        let index = unsafe { self.indices.at::<i64>(line, position).read_unaligned() };
        let offset = (index as isize).wrapping_mul(self.rows.stride);
        ((index as u64) < self.rows.count as u64)
            .then(|| self.base.cast::<T>().wrapping_offset(offset))
    }

    unsafe fn run<T: Copy + Default>(self) {
        let Self { pattern, tile, register, direction, .. } = self;
        // SAFETY: see the type. The points are in the tile, and in rows that the tensor has.
        unsafe {
            let is_one_row = |line| {
                let first = self.row::<T>(line, 0);
                first.is_some()
                    && (self.indices.mask == 0
                        || (1..tile.along.len).all(|at| self.row(line, at) == first))
            };
            if tile.along.len >= LANES
                && !self.rows.keeps_greatest
                && (0..tile.across.len).all(is_one_row)
            {
                for line in 0..tile.across.len {
                    let [row, next] = [line, (line + 1).min(tile.across.len - 1)]
                        .map(|line| self.row::<T>(line, 0).unwrap_unchecked());
                    let across = Span { start: tile.across.start + line, len: 1 };
                    // Nothing else can foresee the next row.
                    let ahead = if direction == Direction::Load {
                        next.addr().wrapping_sub(row.addr()) as isize
                    } else {
                        0
                    };
                    let values = Slot { ahead, ..Slot::lines(register.line(line), register.pitch) };
                    pattern.transfer(row.cast(), Tile { across, ..tile }, values, direction);
                }
            } else if direction == Direction::Load {
                self.for_each_element::<T>(|element, value| {
                    value.write_unaligned(element.map_or(T::default(), |it| it.read_unaligned()));
                });
            } else {
                self.for_each_element::<T>(|element, value| match element {
                    Some(element) if self.rows.keeps_greatest => {
                        AtomicI64::from_ptr(element.cast())
                            .fetch_max(value.cast::<i64>().read_unaligned(), Ordering::Relaxed);
                    }
                    Some(element) => element.write_unaligned(value.read_unaligned()),
                    None => {}
                });
            }
        }
    }

    /// Calls `visit` with where each point is in the tensor and in the register. The loop is kept
    /// short, so that the processor has many cache misses under way at once.
    #[inline(always)]
    unsafe fn for_each_element<T>(self, visit: impl Fn(Option<*mut T>, *mut T)) {
        let mut table = Table::new();
        for (first, piece) in self.tile.along.pieces(Table::CAPACITY) {
            let offsets = table.fill(&self.pattern.along, piece);
            for_each_point(&self.pattern.across, self.tile.across, |line, outer| {
                let values = self.register.line(line).cast::<T>();
                for (position, inner) in (first..).zip(offsets) {
                    // SAFETY: see the type.
                    let row = unsafe { self.row::<T>(line, position) };
                    visit(
                        row.map(|row| row.wrapping_byte_offset(outer + inner)),
                        values.wrapping_add(position),
                    );
                }
            });
        }
    }
}
