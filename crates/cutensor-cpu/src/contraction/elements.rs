//! Moves elements by their size alone, through tables of byte offsets.

use std::ptr::copy_nonoverlapping;

/// Runs shorter than this are moved element by element, which beats a call to `memcpy`.
const LEAST_RUN: usize = 8;

/// Runs `$body` with `$size` as the constant `$name`.
macro_rules! with_size {
    ($size:expr, $name:ident => $body:expr) => {
        with_size!(@ $size, $name, $body, 1 2 4 8)
    };
    (@ $size:expr, $name:ident, $body:expr, $($value:literal)*) => {
        match $size {
            $($value => {
                const $name: usize = $value;
                $body
            })*
            _ => {
                const $name: usize = 16;
                $body
            }
        }
    };
}

/// Copies the elements at `offsets` next to each other. They come in contiguous runs of `run`.
///
/// # Safety
///
/// All these elements are valid, and none is both read and written. The same goes for the other
/// functions here.
pub(super) unsafe fn gather(
    size: usize,
    from: *const u8,
    offsets: &[isize],
    run: usize,
    to: *mut u8,
) {
    // SAFETY: the caller's terms.
    unsafe {
        if run >= LEAST_RUN {
            for index in (0..offsets.len()).step_by(run) {
                copy_nonoverlapping(from.offset(offsets[index]), to.add(index * size), run * size);
            }
            return;
        }
        with_size!(size, SIZE => for (index, &offset) in offsets.iter().enumerate() {
            copy_nonoverlapping(from.offset(offset), to.add(index * SIZE), SIZE);
        });
    }
}

/// The reverse of [`gather`].
pub(super) unsafe fn scatter(
    size: usize,
    from: *const u8,
    offsets: &[isize],
    run: usize,
    to: *mut u8,
) {
    // SAFETY: the caller's terms.
    unsafe {
        if run >= LEAST_RUN {
            for index in (0..offsets.len()).step_by(run) {
                copy_nonoverlapping(from.add(index * size), to.offset(offsets[index]), run * size);
            }
            return;
        }
        with_size!(size, SIZE => for (index, &offset) in offsets.iter().enumerate() {
            copy_nonoverlapping(from.add(index * SIZE), to.offset(offset), SIZE);
        });
    }
}

/// A block of the right factor, to be laid out in panels of `width` columns. Within a panel the
/// columns of one depth are neighbours.
#[derive(Clone, Copy, Debug)]
pub(super) struct Interleave<'a> {
    pub source: *const u8,
    pub columns: &'a [isize],
    pub depths: &'a [isize],
    pub width: usize,
    pub panels: *mut u8,
    pub panel_bytes: usize,
}

impl Interleave<'_> {
    pub unsafe fn run(&self, size: usize) {
        // SAFETY: the caller's terms.
        unsafe {
            match (size, self.width) {
                (4, 6) => self.run_with::<4, 6>(),
                (8, 6) => self.run_with::<8, 6>(),
                (8, 3) => self.run_with::<8, 3>(),
                (16, 3) => self.run_with::<16, 3>(),
                _ => unreachable!("no kernel has such a panel"),
            }
        }
    }

    unsafe fn run_with<const SIZE: usize, const WIDTH: usize>(&self) {
        // So few depths at a time are so many sequential streams, which the processor follows.
        const DEPTHS: usize = 8;
        for (group, depths) in self.depths.chunks(DEPTHS).enumerate() {
            for (panel, columns) in self.columns.chunks(WIDTH).enumerate() {
                let start = panel * self.panel_bytes + group * DEPTHS * WIDTH * SIZE;
                // A last, narrow panel repeats its last column.
                let columns: [isize; WIDTH] =
                    std::array::from_fn(|column| columns[column.min(columns.len() - 1)]);
                let is_run = columns.windows(2).all(|pair| pair[1] - pair[0] == SIZE as isize);
                for (index, &depth) in depths.iter().enumerate() {
                    // SAFETY: the caller's terms.
                    unsafe {
                        let from = self.source.offset(depth);
                        let to = self.panels.add(start + index * WIDTH * SIZE);
                        if is_run {
                            copy_nonoverlapping(from.offset(columns[0]), to, WIDTH * SIZE);
                            continue;
                        }
                        for (column, &offset) in columns.iter().enumerate() {
                            copy_nonoverlapping(from.offset(offset), to.add(column * SIZE), SIZE);
                        }
                    }
                }
            }
        }
    }
}
