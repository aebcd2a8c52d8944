//! Runs matrices through the grouped kernels.

use std::mem::MaybeUninit;
use std::ops::Range;

use cutensor_core::Scalar;
use cutensor_core::launch::{Launch, Source};

use super::super::kernels::{GemmOperands, Raw, Strided, Tiles, Update};
use super::matrices::{Loop, Matrices, Matrix, Product};
use crate::threads::share;

/// The most products, and the most depth, that are summed in registers at a time.
const MOST_QUEUED: usize = 16;
const MOST_DEPTH: usize = 512;

/// From this depth, a tile sums for long enough to hide a miss of its output in the cache.
const FETCHING_DEPTH: usize = 12;

/// One tile's rows of the left factor, packed. It is to stay in the first-level cache.
#[repr(align(64))]
struct Panel(MaybeUninit<[u8; 32 << 10]>);

/// The state of one task.
pub(super) struct Worker<'a> {
    plan: &'a Matrices,
    /// Of the factors, C and the output.
    addresses: [usize; 4],
    /// α and β, and each with no coefficient.
    scalars: [(Scalar, Option<Raw>); 2],
    /// The products that wait for the kernel, with the stride of each one's rows.
    gemms: [GemmOperands; MOST_QUEUED],
    row_strides: [isize; MOST_QUEUED],
    waiting: usize,
    waiting_depth: usize,
    panel: &'a mut Panel,
}

/// Rows of a matrix, at one turn of its loops.
struct Target<'a> {
    matrix: &'a Matrix,
    rows: usize,
    output: *mut u8,
    update: Update,
    /// The coefficient that the update's α has.
    coefficient: usize,
}

impl Worker<'_> {
    /// Computes one of `parts` parts of each of `sums`.
    ///
    /// # Safety
    ///
    /// `launch` meets the terms of [`Launch`] for the plan's work, and nothing else touches that part.
    pub unsafe fn run(
        plan: &Matrices,
        launch: &Launch<'_>,
        sums: Range<usize>,
        part: usize,
        parts: usize,
    ) {
        let raw = |value: Scalar| Raw::new(value.to_bits(plan.dtype), plan.dtype);
        let sources = [0, plan.factors - 1, plan.factors].map(|it| launch.inputs.get(it).copied());
        let values = sources
            .map(|it| raw(if let Some(Source::Value(value)) = it { value } else { Scalar::ZERO }));
        let address = |input: usize| match sources[input] {
            Some(Source::Address(address)) => address,
            _ => values[input].as_ptr().expose_provenance(),
        };
        let scalars = [0, 1].map(|it| launch.scalars.get(it).copied().unwrap_or(Scalar::ZERO));
        let nothing = std::ptr::null();
        let mut worker = Worker {
            plan,
            addresses: [address(0), address(1), address(2), launch.outputs[0]],
            scalars: scalars.map(|it| (it, Some(raw(it)).filter(|&it| it != raw(Scalar::ONE)))),
            gemms: [GemmOperands {
                left: nothing,
                right: nothing,
                depth: 0,
                steps: [0; 2],
                right_column: 0,
            }; _],
            row_strides: [0; _],
            waiting: 0,
            waiting_depth: 0,
            panel: &mut Panel(MaybeUninit::uninit()),
        };
        for matrix in &plan.sums[sums] {
            let turns: usize =
                plan.loops[matrix.loops.clone()].iter().map(|it| it.extent).product();
            let (turns, rows) = match parts {
                1 => (0..turns, 0..matrix.rows),
                _ if turns >= parts => (share(turns, parts, part), 0..matrix.rows),
                _ => {
                    let height = plan.kernels.rows();
                    let tiles = share(matrix.rows.div_ceil(height), parts, part);
                    (0..turns, tiles.start * height..matrix.rows.min(tiles.end * height))
                }
            };
            for turn in turns.filter(|_| !rows.is_empty()) {
                // SAFETY: the caller's terms.
                unsafe { worker.compute(matrix, turn, rows.clone()) };
            }
        }
    }

    /// A scalar times a coefficient, unless that is one.
    fn scalar(&self, scalar: usize, coefficient: usize) -> Option<Raw> {
        let (dtype, (value, plain)) = (self.plan.dtype, self.scalars[scalar]);
        if coefficient == 0 {
            return plain;
        }
        let bits = value.times(self.plan.coefficients[coefficient], dtype).to_bits(dtype);
        (bits != Scalar::ONE.to_bits(dtype)).then(|| Raw::new(bits, dtype))
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run); the turn and the rows are the matrix's.
    unsafe fn compute(&mut self, matrix: &Matrix, turn: usize, rows: Range<usize>) {
        let plan = self.plan;
        let at = |address: usize, offset: isize| {
            std::ptr::with_exposed_provenance_mut::<u8>(address.wrapping_add_signed(offset))
        };
        let within = offsets(&plan.loops[matrix.loops.clone()], turn)[0]
            + (rows.start * plan.kernels.size) as isize;
        let output = at(self.addresses[3], matrix.output + within);
        let sides = [matrix.left, 1 - matrix.left];
        let mut update =
            Update { conjugates: sides.map(|side| plan.conjugates[side]), ..Update::default() };
        if let Some((offset, coefficient)) = matrix.addend {
            update.beta = self.scalar(1, coefficient);
            let is_read = !update.beta.is_some_and(|beta| beta.is_zero(plan.dtype));
            update.addend = is_read.then(|| {
                at(self.addresses[2], offset + within).addr().wrapping_sub(output.addr()) as isize
            });
        }
        let mut target =
            Target { matrix, rows: rows.len(), output, update, coefficient: usize::MAX };
        for product in &plan.products[matrix.products.clone()] {
            let (kept, summed) = plan.loops[product.loops.clone()].split_at(matrix.loops.len());
            let [left, right] = offsets(kept, turn);
            let first_row = rows.start as isize * product.left_row;
            let starts = [product.offsets[0] + left + first_row, product.offsets[1] + right];
            // SAFETY: the caller's terms, and the table keeps each block within its buffer.
            unsafe {
                if product.coefficient != target.coefficient {
                    self.flush(&mut target);
                    target.update.alpha = self.scalar(0, product.coefficient);
                    target.coefficient = product.coefficient;
                }
                for round in 0..summed.iter().map(|it| it.extent).product() {
                    let within = offsets(summed, round);
                    let [left, right] =
                        [0, 1].map(|it| at(self.addresses[sides[it]], starts[it] + within[it]));
                    let gemm = GemmOperands {
                        left,
                        right,
                        depth: product.depth,
                        steps: product.steps,
                        right_column: product.column,
                    };
                    match plan.factors {
                        1 => self.add(&mut target, product, gemm),
                        _ => self.queue(&mut target, product, gemm),
                    }
                }
            }
        }
        // SAFETY: as above.
        unsafe {
            match matrix.products.is_empty() {
                true => self.multiply(&Target {
                    update: Update { conjugates: [false; 2], ..update },
                    ..target
                }),
                false => self.flush(&mut target),
            }
        }
    }

    /// Adds a block that no other multiplies.
    unsafe fn add(&self, target: &mut Target<'_>, product: &Product, gemm: GemmOperands) {
        let (extents, strides) =
            ([target.rows, target.matrix.columns], [product.left_row, product.column]);
        for start in
            (0..gemm.depth).map(|at| gemm.left.wrapping_offset(at as isize * gemm.steps[0]))
        {
            let source = Strided { start, extents, strides };
            // SAFETY: the caller's terms.
            unsafe {
                (self.plan.kernels.add)(
                    &source,
                    target.output,
                    target.matrix.output_column,
                    &target.update,
                )
            };
            target.accumulate();
        }
    }

    /// Adds `gemm` to those that wait, in pieces if it is deep.
    unsafe fn queue(&mut self, target: &mut Target<'_>, product: &Product, mut gemm: GemmOperands) {
        let kernels = self.plan.kernels;
        let most = match target.matrix.is_packed {
            true => MOST_DEPTH.min(size_of::<Panel>() / (kernels.rows() * kernels.size)),
            false => MOST_DEPTH,
        };
        while gemm.depth > 0 {
            let depth = if gemm.depth <= most {
                gemm.depth
            } else {
                gemm.depth.div_ceil(gemm.depth.div_ceil(most))
            };
            if self.waiting == MOST_QUEUED || self.waiting_depth + depth > most {
                // SAFETY: the caller's terms.
                unsafe { self.flush(target) };
            }
            self.gemms[self.waiting] = GemmOperands { depth, ..gemm };
            self.row_strides[self.waiting] = product.left_row;
            (self.waiting, self.waiting_depth) = (self.waiting + 1, self.waiting_depth + depth);
            gemm.left = gemm.left.wrapping_offset(gemm.steps[0].wrapping_mul(depth as isize));
            gemm.right = gemm.right.wrapping_offset(gemm.steps[1].wrapping_mul(depth as isize));
            gemm.depth -= depth;
        }
    }

    /// Adds the waiting GEMMs, if there are any, to the output.
    unsafe fn flush(&mut self, target: &mut Target<'_>) {
        if self.waiting > 0 {
            // SAFETY: the caller's terms.
            unsafe { self.multiply(target) };
            (self.waiting, self.waiting_depth) = (0, 0);
            target.accumulate();
        }
    }

    /// Updates the output by the sum of the waiting GEMMs, tile by tile.
    unsafe fn multiply(&mut self, target: &Target<'_>) {
        let (kernels, &Matrix { columns, output_column, is_packed, .. }) =
            (self.plan.kernels, target.matrix);
        let (lanes, highest) = (kernels.lanes, kernels.vectors());
        // Tiles are as even as can be, because a narrow one cannot keep the multipliers busy.
        let (width, across, wider) = match columns <= kernels.columns() {
            true => (columns, 1, 0),
            false => {
                let across = columns.div_ceil(kernels.columns());
                (columns / across, across, columns % across)
            }
        };
        let mut packed = MaybeUninit::<[GemmOperands; MOST_QUEUED]>::uninit();
        let mut row = 0;
        while row < target.rows {
            let left = target.rows - row;
            let vectors = (left + lanes - 1) >> lanes.ilog2();
            let (height, down) = match vectors {
                _ if vectors <= highest => (vectors, 1),
                _ if vectors < 2 * highest => (vectors.div_ceil(2), 1),
                // With one tile across, the kernel walks down by itself.
                _ => (
                    highest,
                    if across == 1 && !is_packed { (vectors - 2) / highest } else { 1 }.max(1),
                ),
            };
            let rows = left.min(height * lanes);
            let mut tiles = Tiles {
                gemms: &self.gemms[..self.waiting],
                first_row: row * kernels.size,
                first_column: 0,
                counts: [down, wider],
                mask: kernels.mask(0, rows - (height - 1) * lanes),
                output: target.output.wrapping_add(row * kernels.size),
                output_column,
                update: &target.update,
                fetches_output: self.waiting_depth >= FETCHING_DEPTH,
            };
            // SAFETY: the caller's terms. The waiting depth is no more than fits the panel, and each
            // packed GEMM is written before it is borrowed.
            unsafe {
                if is_packed {
                    let (mut panel, step) =
                        (self.panel.0.as_mut_ptr().cast::<u8>(), height * kernels.vector_bytes());
                    let packed = packed.as_mut_ptr().cast::<GemmOperands>();
                    for (at, (gemm, &stride)) in
                        tiles.gemms.iter().zip(&self.row_strides).enumerate()
                    {
                        let start = gemm.left.wrapping_offset(row as isize * stride);
                        let source = Strided {
                            start,
                            extents: [rows, gemm.depth],
                            strides: [stride, gemm.steps[0]],
                        };
                        (kernels.pack_strided)(&source, panel);
                        packed.add(at).write(GemmOperands {
                            left: panel,
                            steps: [step as isize, gemm.steps[1]],
                            ..*gemm
                        });
                        panel = panel.add(gemm.depth * step);
                    }
                    (tiles.gemms, tiles.first_row) =
                        (std::slice::from_raw_parts(packed, self.waiting), 0);
                }
                let of_height = kernels.grouped_tiles[height - 1];
                if wider > 0 {
                    of_height[width](&tiles);
                }
                of_height[width - 1](&Tiles {
                    first_column: wider * (width + 1),
                    counts: [down, across - wider],
                    ..tiles
                });
            }
            row += down * rows;
        }
    }
}

impl Target<'_> {
    /// From now on, sums are added to what the output holds.
    fn accumulate(&mut self) {
        (self.update.addend, self.update.beta) = (Some(0), None);
    }
}

/// The offsets at one turn of nested loops, of which the first is the innermost.
#[inline]
fn offsets(loops: &[Loop], mut turn: usize) -> [isize; 2] {
    let mut offsets = [0; 2];
    for &Loop { extent, strides } in loops {
        let index;
        (turn, index) = if turn < extent { (0, turn) } else { (turn / extent, turn % extent) };
        offsets = [0, 1].map(|side| offsets[side] + index as isize * strides[side]);
    }
    offsets
}
