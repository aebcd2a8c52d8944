//! The conformance suite: seeded [cases](Case), a plain-loop [`reference`](mod@reference) that
//! shares no arithmetic with the product, and a [runner](check) that compares the two on any device.
//!
//! ```
//! use cutensor::{DType, Device, PlanOptions};
//! use cutensor_tests::{Array, Case, check};
//!
//! let matrix = Array::iota(DType::F32, &[2, 2]);
//! let case = Case::einsum("ij,jk->ik", [matrix.clone(), matrix]);
//! assert_eq!(check(&case, &Device::cpu(), &PlanOptions::new()).reals(), [2., 3., 6., 11.]);
//! ```

mod array;
mod buffer;
mod case;
pub mod fused;
pub mod generate;
pub mod graphs;
pub mod kernels;
pub mod launcher;
#[cfg(doctest)]
mod manual;
pub mod networks;
pub mod ranks;
pub mod reference;
mod runner;
pub mod sparse;
pub mod suite;
mod value;

pub use array::Array;
pub use buffer::Buffer;
pub use case::{Case, Formula, Operand, Passing};
pub use runner::{Loaded, Tally, check, compare};
pub use value::Value;
