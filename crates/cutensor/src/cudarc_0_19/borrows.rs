//! What the compiler refuses. Each case follows a twin that compiles, so that it fails for the reason
//! given and no other.
//!
//! A buffer cannot be freed while it is viewed.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: CudaSlice<f32>, t: &TensorDescriptor) {
//! let input = view(&a, t, 0);
//! drop(input);
//! drop(a);
//! # }
//! ```
//! ```compile_fail,E0505
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: CudaSlice<f32>, t: &TensorDescriptor) {
//! let input = view(&a, t, 0);
//! drop(a);
//! drop(input);
//! # }
//! ```
//!
//! A buffer cannot be both an input and an output.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: &mut CudaSlice<f32>, b: &mut CudaSlice<f32>, t: &TensorDescriptor) {
//! drop((view(&*a, t, 0), view_mut(&mut *b, t, 0)));
//! # }
//! ```
//! ```compile_fail,E0502
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: &mut CudaSlice<f32>, b: &mut CudaSlice<f32>, t: &TensorDescriptor) {
//! drop((view(&*a, t, 0), view_mut(&mut *a, t, 0)));
//! # }
//! ```
//!
//! A `CudaViewMut` passed by value keeps its buffer borrowed.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: &mut CudaSlice<f32>, b: &mut CudaSlice<f32>, t: &TensorDescriptor) {
//! drop((view_mut(a.slice_mut(..), t, 0), b.slice_mut(..)));
//! # }
//! ```
//! ```compile_fail,E0499
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: &mut CudaSlice<f32>, b: &mut CudaSlice<f32>, t: &TensorDescriptor) {
//! drop((view_mut(a.slice_mut(..), t, 0), a.slice_mut(..)));
//! # }
//! ```
//!
//! A shared borrow cannot be written.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: &mut CudaSlice<f32>, t: &TensorDescriptor) {
//! drop(view_mut::<f32>(&mut *a, t, 0));
//! # }
//! ```
//! ```compile_fail,E0277
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: &mut CudaSlice<f32>, t: &TensorDescriptor) {
//! drop(view_mut::<f32>(&*a, t, 0));
//! # }
//! ```
//!
//! cudarc's `DevicePtr` is not enough for a view.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: &CudaSlice<f32>, any: &impl DevicePtr<f32>, t: &TensorDescriptor) {
//! drop(view::<f32>(a, t, 0));
//! # }
//! ```
//! ```compile_fail,E0277
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(a: &CudaSlice<f32>, any: &impl DevicePtr<f32>, t: &TensorDescriptor) {
//! drop(view::<f32>(any, t, 0));
//! # }
//! ```
//!
//! No other type can be a `Buffer`.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! struct Mine;
//! trait Other<'a, T> {}
//! impl<'a> Other<'a, f32> for Mine {}
//! ```
//! ```compile_fail,E0277
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! struct Mine;
//! impl<'a> Buffer<'a, f32> for Mine {}
//! ```
//!
//! An address needs `unsafe`.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(device: &Device, t: &TensorDescriptor) {
//! drop(unsafe { raw_view(device, 256, t) });
//! # }
//! ```
//! ```compile_fail,E0133
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(device: &Device, t: &TensorDescriptor) {
//! drop(raw_view(device, 256, t));
//! # }
//! ```
//!
//! So does an execution in a capture.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(plan: &Plan) {
//! drop(unsafe { execute_in_capture(plan, &[], &mut [], &[], None) });
//! # }
//! ```
//! ```compile_fail,E0133
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(plan: &Plan) {
//! drop(execute_in_capture(plan, &[], &mut [], &[], None));
//! # }
//! ```
//!
//! The workspace cannot be an output.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(plan: &Plan, a: &mut Tensor, b: &mut Tensor) {
//! plan.execute_with_workspace(&[], &mut [a.view_mut()], &[], &mut b.view_mut());
//! # }
//! ```
//! ```compile_fail,E0499
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(plan: &Plan, a: &mut Tensor, b: &mut Tensor) {
//! plan.execute_with_workspace(&[], &mut [a.view_mut()], &[], &mut a.view_mut());
//! # }
//! ```
//!
//! Two executions cannot have one workspace at a time.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(plan: &Plan, a: &mut TensorViewMut, b: &mut TensorViewMut) {
//! std::thread::scope(|scope| {
//!     scope.spawn(|| plan.execute_with_workspace(&[], &mut [], &[], a));
//!     scope.spawn(|| plan.execute_with_workspace(&[], &mut [], &[], b));
//! });
//! # }
//! ```
//! ```compile_fail,E0499
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(plan: &Plan, a: &mut TensorViewMut, b: &mut TensorViewMut) {
//! std::thread::scope(|scope| {
//!     scope.spawn(|| plan.execute_with_workspace(&[], &mut [], &[], a));
//!     scope.spawn(|| plan.execute_with_workspace(&[], &mut [], &[], a));
//! });
//! # }
//! ```
//!
//! A replay cannot be given memory that was freed.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(replay: &mut Replay, a: Tensor) {
//! let inputs = [Input::from(&a)];
//! replay.execute(&inputs, &mut [], &[]);
//! drop(inputs);
//! drop(a);
//! # }
//! ```
//! ```compile_fail,E0505
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! # fn check(replay: &mut Replay, a: Tensor) {
//! let inputs = [Input::from(&a)];
//! drop(a);
//! replay.execute(&inputs, &mut [], &[]);
//! # }
//! ```
//!
//! A replay's graph has one user at a time.
//! ```
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! fn check(replay: &mut Replay) { replay.execute(&[], &mut [], &[]); }
//! ```
//! ```compile_fail,E0596
//! # use cutensor::{*, cudarc_0_19::{*, cudarc::driver::*}};
//! fn check(replay: &Replay) { replay.execute(&[], &mut [], &[]); }
//! ```
