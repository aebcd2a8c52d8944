//! C = α·op(A)·op(B) + β·C for a batch of column-major matrices, checked and then in plain loops.

use std::ops::Range;

use crate::cutensor::Type;
use crate::fault::{Outcome, fault, require};
use crate::ffi::In;
use crate::machine::Machine;
use crate::machine::clock::Ticket;
use crate::machine::history::Access;

const NAMES: [&str; 3] = ["A", "B", "C"];
const CONJUGATE_TRANSPOSE: u32 = 2;
const COMPUTE_32F: u32 = 68;
const COMPUTE_64F: u32 = 70;
const DEFAULT_ALGORITHM: i32 = -1;

/// A matrix as its caller passed it.
pub struct Matrix {
    pub address: u64,
    pub dtype: u32,
    pub operation: u32,
    pub leading: i32,
    /// Elements from one matrix of the batch to the next.
    pub stride: i64,
}

/// A product as its caller passed it.
pub struct Request {
    /// m, n, k and the batch.
    pub sizes: [i32; 4],
    pub scalars: [In<u8>; 2],
    pub matrices: [Matrix; 3],
    pub compute: u32,
    pub algorithm: i32,
}

/// A product whose arguments keep the rules.
pub struct Gemm {
    sizes: [usize; 4],
    scalars: [f64; 2],
    dtype: Type,
    layouts: Vec<Layout>,
}

struct Layout {
    address: u64,
    is_transposed: bool,
    /// Rows and columns as they are stored.
    shape: [usize; 2],
    leading: usize,
    stride: usize,
}

impl Request {
    pub fn check(self) -> Outcome<Gemm> {
        let Self { sizes, scalars, matrices, compute, algorithm } = self;
        require!(sizes.iter().all(|&size| size >= 0), Argument, "m, n, k and batch are {sizes:?}");
        require!(algorithm == DEFAULT_ALGORITHM, Unmodelled, "algorithm {algorithm}");
        let codes = matrices.each_ref().map(|matrix| matrix.dtype);
        let is_all = |dtype: &Type| codes == [*dtype as u32; 3];
        let (types, scalar_type): (&[Type], _) = match compute {
            COMPUTE_32F => (&[Type::F16, Type::Bf16, Type::F32], Type::F32),
            COMPUTE_64F => (&[Type::F64], Type::F64),
            _ => return Err(fault!(Unmodelled, "compute type {compute}")),
        };
        let dtype = types.iter().copied().find(is_all);
        let dtype =
            dtype.ok_or_else(|| fault!(Unmodelled, "types {codes:?} at compute type {compute}"))?;
        let scalar = |scalar: In<u8>| -> Outcome<f64> {
            Ok(scalar_type.load(&scalar.read(scalar_type.size())?).re)
        };

        let sizes @ [m, n, k, _] = sizes.map(|size| size as usize);
        let mut layouts = Vec::new();
        for ((name, matrix), [rows, columns]) in
            NAMES.iter().zip(matrices).zip([[m, k], [k, n], [m, n]])
        {
            let Matrix { address, operation, leading, stride, .. } = matrix;
            require!(
                operation <= CONJUGATE_TRANSPOSE,
                Argument,
                "{name} has operation {operation}"
            );
            let is_transposed = operation != 0;
            let shape = if is_transposed { [columns, rows] } else { [rows, columns] };
            require!(
                leading >= shape[0].max(1) as i32,
                Argument,
                "{name} is stored with {} rows, but its leading dimension is {leading}",
                shape[0]
            );
            require!(stride >= 0, Unmodelled, "{name} has the stride {stride}");
            require!(
                address.is_multiple_of(dtype.size() as u64),
                Misaligned,
                "{name} at {address:#x}"
            );
            let (leading, stride) = (leading as usize, stride as usize);
            layouts.push(Layout { address, is_transposed, shape, leading, stride });
        }
        Ok(Gemm { sizes, scalars: [scalar(scalars[0])?, scalar(scalars[1])?], dtype, layouts })
    }
}

impl Gemm {
    pub fn run(&self, machine: &mut Machine, ticket: &Ticket) -> Outcome {
        let ([m, n, k, batch], [alpha, beta]) = (self.sizes, self.scalars);
        let columns: Vec<_> = self.layouts.iter().map(|layout| self.columns(layout)).collect();
        let meet = |x: &Range<u64>, y: &Range<u64>| x.start < y.end && y.start < x.end;
        let is_distinct = !columns[2].windows(2).any(|pair| meet(&pair[0], &pair[1]));
        require!(is_distinct, Overlap, "the matrices of C share elements");
        for (name, read) in NAMES.iter().zip(&columns[..2]) {
            let overlaps = read.iter().any(|x| columns[2].iter().any(|y| meet(x, y)));
            require!(!overlaps, Overlap, "C shares elements with {name}");
        }
        for (runs, access) in columns.iter().zip([Access::Read, Access::Read, Access::Write]) {
            for run in runs {
                let bytes = (run.end - run.start) as usize;
                machine.memory.find_on(ticket.device, run.start, bytes)?;
                machine.memory.note(run.start, bytes, access, ticket, &machine.host)?;
            }
        }

        let size = self.dtype.size();
        for (item, row, column) in (0..batch * m * n).map(|at| (at / (m * n), at % m, at / m % n)) {
            let mut read = |matrix: usize, row, column| -> Outcome<f64> {
                let address = self.address(&self.layouts[matrix], item, row, column);
                Ok(self.dtype.load(machine.memory.bytes(address, size)?).re)
            };
            let terms = (0..k).map(|step| Ok(read(0, row, step)? * read(1, step, column)?));
            let total: f64 = terms.sum::<Outcome<_>>()?;
            // With β = 0, C need not hold numbers.
            let kept = if beta == 0.0 { 0.0 } else { beta * read(2, row, column)? };
            let address = self.address(&self.layouts[2], item, row, column);
            self.dtype.store((alpha * total + kept).into(), machine.memory.bytes(address, size)?);
        }
        Ok(())
    }

    /// The address of an element of op(matrix).
    fn address(&self, layout: &Layout, item: usize, row: usize, column: usize) -> u64 {
        let (fast, slow) = if layout.is_transposed { (column, row) } else { (row, column) };
        let offset = item * layout.stride + slow * layout.leading + fast;
        layout.address + (offset * self.dtype.size()) as u64
    }

    /// The bytes of every stored column in the batch, in ascending order.
    fn columns(&self, layout: &Layout) -> Vec<Range<u64>> {
        let ([rows, columns], size) = (layout.shape, self.dtype.size());
        let mut runs: Vec<_> = (0..self.sizes[3] * columns)
            .map(|at| at / columns * layout.stride + at % columns * layout.leading)
            .map(|offset| layout.address + (offset * size) as u64)
            .map(|start| start..start + (rows * size) as u64)
            .filter(|run| !run.is_empty())
            .collect();
        runs.sort_by_key(|run| run.start);
        runs
    }
}
