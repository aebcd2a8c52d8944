//! All that C sees. The documentation of each item becomes its comment in the headers.
//!
//! Every `unsafe` function here has the same terms: each pointer is null, or valid for what the
//! function's description reads and writes through it. A handle may have any value.

#![allow(non_camel_case_types, non_snake_case, reason = "the names are TAPP's")]
#![allow(clippy::missing_safety_doc, reason = "the terms are stated once, above")]

pub(crate) mod codes;
pub(crate) mod extensions;
pub(crate) mod functions;
pub(crate) mod types;
