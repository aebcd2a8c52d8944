//! What executions cost and leave behind: allocation, growth, failure, threads and devices.
//!
//! These are a binary of their own because they replace the allocator.

mod allocator;
mod compiling;
mod failures;
mod graphs;
mod growth;
mod sharing;
mod warm;

use cutensor::DType::{ComplexF64, F16, F32, F64, I32};
use cutensor::{BinaryOp, ReductionOp};
use cutensor_tests::{Array, Case, Formula};

/// One case for each of cuTENSOR's kinds of operation, and one with intermediates.
fn library_cases() -> Vec<Case> {
    let matrix = |dtype| Array::iota(dtype, &[4, 4]);
    vec![
        Case::einsum("ij,jk->ik", [F32; 2].map(matrix)).accumulating(2),
        Case::einsum("ij->j", [matrix(ComplexF64)]),
        Case::new(Formula::Permutation, "ij->ji", [matrix(F16)]),
        Case::new(Formula::Binary(BinaryOp::Mul), "ji,ij->ij", [F64; 2].map(matrix)),
        Case::new(
            Formula::Trinary(BinaryOp::Mul, BinaryOp::Add),
            "ji,ij,ij->ij",
            [F32; 3].map(matrix),
        ),
        Case::einsum("ij,jk,kl,lm->im", [F64; 4].map(matrix)),
    ]
}

/// Cases that need generated kernels: element-wise, a long reduction, a contraction, and a copy
/// that cuTENSOR then contracts.
fn kernel_cases() -> Vec<Case> {
    let reversed = Array::iota(F32, &[48, 48]).window(&[48, 48], &[48, -1], 47);
    vec![
        Case::new(
            Formula::Binary(BinaryOp::Max),
            "i,i->i",
            [(); 2].map(|()| Array::iota(I32, &[9])),
        ),
        Case::new(Formula::Reduction(ReductionOp::Max), "i->", [Array::iota(F32, &[20_000])]),
        Case::einsum("ij,jk->ik", [(); 2].map(|()| Array::iota(I32, &[5, 5]))),
        Case::einsum("ij,jk->ik", [reversed, Array::filled(F32, &[48, 48], 1.)]),
    ]
}
