//! Error codes. Those below 100 have the numbers that TAPP's reference implementation returns, since
//! programs test for them.

use super::types::TAPP_error;

/// A label has different extents in A and B
pub const CUTENSOR_TAPP_ERROR_EXTENTS_A_B: TAPP_error = 1;
/// A label has different extents in A and D
pub const CUTENSOR_TAPP_ERROR_EXTENTS_A_D: TAPP_error = 2;
/// A label has different extents in B and D
pub const CUTENSOR_TAPP_ERROR_EXTENTS_B_D: TAPP_error = 3;
/// A label of D is in neither A nor B
pub const CUTENSOR_TAPP_ERROR_LABEL_ONLY_IN_D: TAPP_error = 4;
/// C and D have different numbers of modes
pub const CUTENSOR_TAPP_ERROR_MODES_C_D: TAPP_error = 5;
/// C and D have different labels
pub const CUTENSOR_TAPP_ERROR_LABELS_C_D: TAPP_error = 6;
/// C and D have different extents
pub const CUTENSOR_TAPP_ERROR_EXTENTS_C_D: TAPP_error = 7;
/// The strides of D make it overlap itself
pub const CUTENSOR_TAPP_ERROR_D_OVERLAPS_ITSELF: TAPP_error = 8;
/// A label is repeated in A with different extents
pub const CUTENSOR_TAPP_ERROR_DIAGONAL_A: TAPP_error = 9;
/// A label is repeated in B with different extents
pub const CUTENSOR_TAPP_ERROR_DIAGONAL_B: TAPP_error = 10;
/// A label is repeated in D with different extents
pub const CUTENSOR_TAPP_ERROR_DIAGONAL_D: TAPP_error = 11;
/// C is null, but beta is not 0
pub const CUTENSOR_TAPP_ERROR_NULL_C: TAPP_error = 12;
/// The number of modes is negative
pub const CUTENSOR_TAPP_ERROR_NEGATIVE_MODES: TAPP_error = 14;
/// An extent is negative
pub const CUTENSOR_TAPP_ERROR_NEGATIVE_EXTENT: TAPP_error = 15;
/// A handle is null, destroyed, of another kind, or was never created
pub const CUTENSOR_TAPP_ERROR_HANDLE: TAPP_error = 100;
/// A pointer is null
pub const CUTENSOR_TAPP_ERROR_NULL_POINTER: TAPP_error = 101;
/// D overlaps A, B or C, and is not simply C itself
pub const CUTENSOR_TAPP_ERROR_OVERLAP: TAPP_error = 102;
/// An argument is out of range, misaligned or in the wrong memory
pub const CUTENSOR_TAPP_ERROR_INVALID: TAPP_error = 103;
/// The executor cannot run this product
pub const CUTENSOR_TAPP_ERROR_UNSUPPORTED: TAPP_error = 104;
/// The CUDA driver or one of NVIDIA's libraries is absent or too old
pub const CUTENSOR_TAPP_ERROR_LIBRARY_MISSING: TAPP_error = 105;
/// There is not enough memory, or the workspace cap is too low
pub const CUTENSOR_TAPP_ERROR_OUT_OF_MEMORY: TAPP_error = 106;
/// The CUDA driver or one of NVIDIA's libraries failed
pub const CUTENSOR_TAPP_ERROR_DEVICE: TAPP_error = 107;
/// The library has a bug, or cannot use one of its files
pub const CUTENSOR_TAPP_ERROR_INTERNAL: TAPP_error = 108;

/// What `code` means, whichever call returned it.
pub(crate) fn meaning(code: TAPP_error) -> Option<&'static str> {
    Some(match code {
        0 => "success",
        CUTENSOR_TAPP_ERROR_EXTENTS_A_B => "a label has different extents in A and B",
        CUTENSOR_TAPP_ERROR_EXTENTS_A_D => "a label has different extents in A and D",
        CUTENSOR_TAPP_ERROR_EXTENTS_B_D => "a label has different extents in B and D",
        CUTENSOR_TAPP_ERROR_LABEL_ONLY_IN_D => "a label of D is in neither A nor B",
        CUTENSOR_TAPP_ERROR_MODES_C_D => "C and D have different numbers of modes",
        CUTENSOR_TAPP_ERROR_LABELS_C_D => "C and D have different labels",
        CUTENSOR_TAPP_ERROR_EXTENTS_C_D => "C and D have different extents",
        CUTENSOR_TAPP_ERROR_D_OVERLAPS_ITSELF => "the strides of D make it overlap itself",
        CUTENSOR_TAPP_ERROR_DIAGONAL_A => "a label is repeated in A with different extents",
        CUTENSOR_TAPP_ERROR_DIAGONAL_B => "a label is repeated in B with different extents",
        CUTENSOR_TAPP_ERROR_DIAGONAL_D => "a label is repeated in D with different extents",
        CUTENSOR_TAPP_ERROR_NULL_C => "C is null, but beta is not 0",
        CUTENSOR_TAPP_ERROR_NEGATIVE_MODES => "the number of modes is negative",
        CUTENSOR_TAPP_ERROR_NEGATIVE_EXTENT => "an extent is negative",
        CUTENSOR_TAPP_ERROR_HANDLE => {
            "a handle is null, destroyed, of another kind, or was never created"
        }
        CUTENSOR_TAPP_ERROR_NULL_POINTER => "a pointer is null",
        CUTENSOR_TAPP_ERROR_OVERLAP => "D overlaps A, B or C, and is not simply C itself",
        CUTENSOR_TAPP_ERROR_INVALID => {
            "an argument is out of range, misaligned or in the wrong memory"
        }
        CUTENSOR_TAPP_ERROR_UNSUPPORTED => "the executor cannot run this product",
        CUTENSOR_TAPP_ERROR_LIBRARY_MISSING => {
            "the CUDA driver or one of NVIDIA's libraries is absent or too old"
        }
        CUTENSOR_TAPP_ERROR_OUT_OF_MEMORY => {
            "there is not enough memory, or the workspace cap is too low"
        }
        CUTENSOR_TAPP_ERROR_DEVICE => "the CUDA driver or one of NVIDIA's libraries failed",
        CUTENSOR_TAPP_ERROR_INTERNAL => "the library has a bug, or cannot use one of its files",
        _ => return None,
    })
}
