//! Einsum on the arrays of ndarray 0.17, and views of them, in any layout and with no copy.
//!
//! ```
//! use cutensor::Device;
//! use cutensor::ndarray_0_17::{view, view_mut};
//! use ndarray::{Array1, array, s};
//!
//! let (matrix, vector) = (array![[1., 2., 3.], [4., 5., 6.]], array![100., 10., 1.]);
//! let mut result = Array1::<f64>::zeros(2);
//! let backwards = vector.slice(s![..;-1]);
//! let operands = [view(&matrix)?, view(&backwards)?];
//! Device::cpu().einsum_into("ij,j->i", operands, view_mut(&mut result)?, 1, 0)?;
//! assert_eq!(result, array![321., 654.]);
//! # Ok::<(), cutensor::Error>(())
//! ```
//!
//! The views are of host memory, so they are for plans on the CPU.

pub use ndarray;
use ndarray::{ArrayBase, ArrayRef, Data, Dimension};

use crate::{Element, Result, TensorDescriptor, TensorView, TensorViewMut};

/// An array or a view of elements `T`, of any dimension.
pub trait Operand<T>: sealed::Viewable<T> {}

impl<T: Element, S: Data<Elem = T>, D: Dimension> Operand<T> for ArrayBase<S, D> {}

mod sealed {
    pub trait Viewable<T> {
        fn tensor_view(&self) -> crate::Result<crate::TensorView<'_>>;
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> sealed::Viewable<T> for ArrayBase<S, D> {
    fn tensor_view(&self) -> Result<TensorView<'_>> {
        view(self)
    }
}

/// Evaluates a NumPy einsum equation into a new array, on [`Device::cpu`](crate::Device::cpu). The plans of
/// recent calls, and their scratch memory, are kept for the whole process.
///
/// ```
/// use cutensor::ndarray_0_17::einsum;
/// use ndarray::array;
///
/// let (matrix, vector) = (array![[1., 2., 3.], [4., 5., 6.]], array![10., 1.]);
/// assert_eq!(einsum("ij,j->i", &[&matrix.t(), &vector])?, array![14., 25., 36.].into_dyn());
/// # Ok::<(), cutensor::Error>(())
/// ```
///
/// # Errors
/// As [`einsum`](crate::einsum()).
#[cfg(feature = "cpu")]
pub fn einsum<T: Element>(
    equation: &str,
    operands: &[&dyn Operand<T>],
) -> Result<ndarray::ArrayD<T>> {
    static DEVICE: std::sync::LazyLock<crate::Device> =
        std::sync::LazyLock::new(crate::Device::cpu);
    let views = operands.iter().map(|operand| operand.tensor_view()).collect::<Result<Vec<_>>>()?;
    let (operation, inputs) = crate::einsum::describe(equation, views)?;
    let (plan, layout) = (DEVICE.plan_cached(&operation)?, operation.output());
    let mut elements = crate::tensor::zeroed(layout.element_count())?;
    plan.run_into(inputs, [TensorViewMut::from_slice(&mut elements, layout, 0)?])?;
    Ok(ndarray::ArrayD::from_shape_vec(layout.extents(), elements)
        .expect("the layout is row-major"))
}

/// The layout of `array`, for describing an operation on it.
///
/// # Errors
/// If its rank is above [`TensorDescriptor::MAX_RANK`], or it is broadcast to more bytes than can be
/// addressed.
pub fn descriptor<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Result<TensorDescriptor> {
    TensorDescriptor::strided(array.shape(), array.strides(), T::DTYPE)
}

/// Borrows an array or a view of one for reading.
///
/// # Errors
/// As [`descriptor`].
pub fn view<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Result<TensorView<'_>> {
    // SAFETY: the pointer is to the element at index zero, and the shared borrow keeps every element
    // initialised and unwritten.
    unsafe { TensorView::from_raw_parts(array.as_ptr(), &descriptor(array)?) }
}

/// Borrows an array or a view of one for writing. What lies between its elements is not touched, so
/// it may interleave with other arguments, as the views of `multi_slice_mut` do.
///
/// The array is out of reach for as long as the view lives:
///
/// ```compile_fail,E0502
/// # use cutensor::ndarray_0_17::{view, view_mut};
/// fn borrow(array: &mut ndarray::Array1<f32>, other: &ndarray::Array1<f32>) {
///     drop((view_mut(array), view(array)));
/// }
/// ```
/// ```
/// # use cutensor::ndarray_0_17::{view, view_mut};
/// fn borrow(array: &mut ndarray::Array1<f32>, other: &ndarray::Array1<f32>) {
///     drop((view_mut(array), view(other)));
/// }
/// ```
///
/// # Errors
/// As [`descriptor`], and as [`TensorViewMut::from_raw_parts`] if its own axes interleave.
pub fn view_mut<T: Element, D: Dimension>(array: &mut ArrayRef<T, D>) -> Result<TensorViewMut<'_>> {
    let tensor = descriptor(array)?;
    // SAFETY: the pointer is to the element at index zero. The borrow of the elements is exclusive,
    // since ndarray unshares an array before it lends a mutable `ArrayRef`.
    unsafe { TensorViewMut::from_raw_parts(array.as_mut_ptr(), &tensor) }
}
