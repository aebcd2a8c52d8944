//! How the warps of each family use global memory, above all at extents that divide by nothing.

use cutensor_core::DType::{self, *};
use cutensor_ptx::Report;

use super::check::check_arrays;
use crate::works::{Space, arrays};

/// The shares of the requested bytes that moved 16 at a time, and of the moved that were requested.
#[track_caller]
fn shares(equation: &str, space: Space, dtype: DType, family: &str) -> (f64, f64) {
    let (factors, output) = arrays(equation, space, dtype);
    let report: Report = check_arrays(factors, output, family, true).report;
    assert!(report.worst_bank_conflict <= 1, "{equation} in {dtype}: {report:?}");
    let requested = report.global_bytes_requested as f64;
    (report.global_bytes_wide as f64 / requested, requested / report.global_bytes_moved as f64)
}

#[test]
#[ignore = "needs NVRTC"]
fn odd_rows_still_move_in_wide_accesses() {
    for dtype in [F16, F32] {
        // All but the broadcast operand, which is at most a quarter of what is requested.
        for space in [[('i', 999), ('j', 3)], [('i', 99), ('j', 37)], [('i', 9), ('j', 1001)]] {
            let (wide, _) = shares("ij,j->ij", &space, dtype, "element-wise");
            assert!(wide > 0.72, "{space:?} in {dtype}: {wide}");
        }
        let (wide, _) = shares("ij->i", &[('i', 9), ('j', 1001)], dtype, "row kernel");
        assert!(wide > 0.97, "{dtype}: {wide}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn sums_across_odd_rows_coalesce() {
    // 128 bytes that begin inside a sector touch five.
    let (_, used) = shares("ij->j", &[('i', 64), ('j', 255)], F32, "across");
    assert!(used > 0.8, "{used}");
}

#[test]
#[ignore = "needs NVRTC"]
fn tiles_use_the_sectors_that_they_fetch() {
    let matrices = [('i', 128), ('j', 128), ('k', 16)];
    for equation in ["ik,kj->ij", "ki,jk->ij"] {
        assert_eq!(shares(equation, &matrices, F32, "128x128"), (1.0, 1.0), "{equation}");
    }
    // The factor's fastest axis is not the output's. Unwoven, a sector would give one element.
    let space = [('a', 32), ('b', 16), ('c', 8), ('k', 64)];
    let (_, used) = shares("akb,ck->cba", &space, F32, "tiled");
    assert!(used > 0.5, "{used}");
    // Only the smaller factor has a summed axis as its fastest.
    let space = [('a', 64), ('b', 32), ('k', 8), ('l', 8)];
    assert_eq!(shares("kla,lbk->ba", &space, F32, "tiled").1, 1.0);
}
