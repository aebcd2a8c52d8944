//! TAPP's types and constants.

use std::ffi::c_int;

/// 0 for success. TAPP_explain_error describes any other value.
pub type TAPP_error = c_int;
/// The library, which a product is created in.
pub type TAPP_handle = isize;
/// Where products run.
pub type TAPP_executor = isize;
/// The element type, extents and strides of a tensor.
pub type TAPP_tensor_info = isize;
/// A product that is ready to execute, with no data.
pub type TAPP_tensor_product = isize;
/// What an execution leaves behind. It holds nothing, so it need not be destroyed.
pub type TAPP_status = isize;
/// An object that has attributes. Only executors do.
pub type TAPP_attr = isize;
/// The name of an attribute.
pub type TAPP_key = c_int;

/// The type of a tensor's elements.
pub type TAPP_datatype = c_int;
/// float
pub const TAPP_F32: TAPP_datatype = 0;
/// double
pub const TAPP_F64: TAPP_datatype = 1;
/// Two floats, the real part first
pub const TAPP_C32: TAPP_datatype = 2;
/// Two doubles, the real part first
pub const TAPP_C64: TAPP_datatype = 3;
/// IEEE half precision
pub const TAPP_F16: TAPP_datatype = 4;
/// bfloat16
pub const TAPP_BF16: TAPP_datatype = 5;
/// The same as TAPP_F32
pub const TAPP_FLOAT: TAPP_datatype = 0;
/// The same as TAPP_F64
pub const TAPP_DOUBLE: TAPP_datatype = 1;
/// The same as TAPP_C32
pub const TAPP_SCOMPLEX: TAPP_datatype = 2;
/// The same as TAPP_C64
pub const TAPP_DCOMPLEX: TAPP_datatype = 3;

/// The least precision of a product's arithmetic.
pub type TAPP_prectype = c_int;
/// That of the widest of the four tensors, and at least single
pub const TAPP_DEFAULT_PREC: TAPP_prectype = -1;
/// Single
pub const TAPP_F32F32_ACCUM_F32: TAPP_prectype = 0;
/// Double
pub const TAPP_F64F64_ACCUM_F64: TAPP_prectype = 1;
/// Half, where a GPU's library offers it, and otherwise single
pub const TAPP_F16F16_ACCUM_F16: TAPP_prectype = 4;
/// Single, in which products of halves are exact
pub const TAPP_F16F16_ACCUM_F32: TAPP_prectype = 5;
/// Single, likewise for bfloat16
pub const TAPP_BF16BF16_ACCUM_F32: TAPP_prectype = 6;

/// What is done to each element of an input as it is read, or of D as it is written.
pub type TAPP_element_op = c_int;
/// Nothing
pub const TAPP_IDENTITY: TAPP_element_op = 0;
/// The complex conjugate, which leaves real numbers alone
pub const TAPP_CONJUGATE: TAPP_element_op = 1;
