//! Infos, batches, attributes, and objects that threads share.

use std::ffi::c_void;
use std::ptr::null_mut;

use cutensor::DType::F64;
use cutensor_tapp::*;
use cutensor_tests::{Array, Case};

use crate::calls::*;

#[test]
fn an_info_can_be_changed_and_its_products_are_not() {
    let vector = info(&Array::iota(F64, &[2]));
    let layout = || {
        let mut both = [[-9; 3]; 2];
        unsafe { TAPP_get_extents(vector, both[0].as_mut_ptr()) };
        unsafe { TAPP_get_strides(vector, both[1].as_mut_ptr()) };
        (TAPP_get_nmodes(vector), both)
    };
    let plan = created(|it| unsafe {
        let (handle, v) = (created(|it| TAPP_create_handle(it)), vector);
        TAPP_create_tensor_product(it, handle, 0, v, &0, 0, v, &0, 0, v, &0, 0, v, &0, -1)
    });
    assert_eq!(layout(), (1, [[2, -9, -9], [1, -9, -9]]));
    succeeds(TAPP_set_nmodes(vector, 3));
    assert_eq!(layout(), (3, [[2, 1, 1], [1, 0, 0]]));
    succeeds(unsafe { TAPP_set_extents(vector, [4, 5, 6].as_ptr()) });
    succeeds(unsafe { TAPP_set_strides(vector, [-1, 4, 20].as_ptr()) });
    fails(unsafe { TAPP_set_extents(vector, [1, -1, 1].as_ptr()) }, 15, "[1, -1, 1]");
    fails(TAPP_set_nmodes(vector, -2), 14, "-2");
    succeeds(TAPP_set_nmodes(vector, 2));
    assert_eq!(layout(), (2, [[4, 5, -9], [-1, 4, -9]]));

    let (mut x, mut y) = ([2., 3., 4.], [0.; 3]);
    let [x_at, y_at] = [&mut x, &mut y].map(|it| it.as_mut_ptr().cast());
    succeeds(execute(plan, Target::cpu().exec, 0., [x_at, x_at, y_at, y_at]));
    assert_eq!(y, [4., 9., 0.]);
}

pub fn check_batches(target: &Target) {
    let plan = product(&square());
    let mut a = target.load(&square().inputs[0].array);
    let mut outputs = [(); 2].map(|()| target.load(&square().output));
    let (a, [first, second], none) =
        (a.pointer(), outputs.each_mut().map(Loaded::pointer), null_mut());
    let run = |count, beta: f64, [a, b, c, d]: [&[*mut c_void]; 4]| {
        let array =
            |it: &[*mut c_void]| if it.is_empty() { null_mut() } else { it.as_ptr().cast_mut() };
        let ([a, b, c], d) = ([a, b, c].map(|it| array(it).cast()), array(d));
        let [alpha, beta] = [&1., &beta].map(|scalar| (scalar as *const f64).cast());
        unsafe {
            TAPP_execute_batched_product(plan, target.exec, &mut 0, count, alpha, a, b, beta, c, d)
        }
    };
    let (factors, sums) = (&[a; 3][..], &[first, second, first][..]);
    let values = || outputs.each_ref().map(|output| output.read().reals());

    succeeds(run(0, 1., [&[]; 4]));
    fails(run(-1, 1., [factors, factors, sums, sums]), CUTENSOR_TAPP_ERROR_INVALID, "is -1");
    fails(run(3, 1., [factors, &[], sums, sums]), CUTENSOR_TAPP_ERROR_NULL_POINTER, "B is null");
    fails(run(3, 1., [factors, factors, &[], sums]), 12, "batch 0: C is null");
    fails(run(3, 1., [factors, factors, &[first, second, none], sums]), 12, "batch 2: C is null");
    assert_eq!(values(), [[99.; 4]; 2]);

    succeeds(run(3, 1., [factors, factors, sums, sums]));
    assert_eq!(values(), [[103., 105., 111., 121.], SQUARE]);
    succeeds(run(1, 0., [factors, factors, &[], sums]));
    assert_eq!(values(), [[2., 3., 6., 11.], SQUARE]);
}

#[test]
fn batches_run_in_order_and_are_checked_first() {
    check_batches(&Target::cpu());
}

#[test]
fn the_workspace_cap_is_an_attribute() {
    let (target, key) = (Target::cpu_with_threads(1), CUTENSOR_TAPP_WORKSPACE_CAP);
    let cap = || {
        let mut value = null_mut();
        succeeds(unsafe { TAPP_attr_get(target.exec, key, &mut value) });
        unsafe { *value.cast::<usize>() }
    };
    assert_eq!(cap(), usize::MAX);
    succeeds(unsafe { TAPP_attr_set(target.exec, key, (&mut 4096usize as *mut usize).cast()) });
    assert_eq!(cap(), 4096);
    let matrix = Array::iota(F64, &[64, 64]);
    let case = Case::einsum("ij,jk->ik", [matrix.clone(), matrix]).accumulating(1);
    target.check(&case, TAPP_IDENTITY, TAPP_DEFAULT_PREC);
    fails(TAPP_attr_clear(target.exec, 0), CUTENSOR_TAPP_ERROR_INVALID, "key is 0");
    succeeds(TAPP_attr_clear(target.exec, key));
    assert_eq!(cap(), usize::MAX);
}

#[test]
fn objects_may_be_destroyed_while_other_threads_use_them() {
    let (case, (started, wait)) = (square(), std::sync::mpsc::channel());
    let exec = created(|it| unsafe { cutensor_tapp_create_cpu_executor(it, 2) });
    let plan = product(&case);
    let work = || {
        loop {
            let [mut a, mut d] = [&case.inputs[0].array, &case.output].map(Loaded::host);
            let code =
                execute(plan, exec, 1., [a.pointer(), a.pointer(), d.pointer(), d.pointer()]);
            started.send(()).unwrap();
            if code != 0 {
                assert_eq!(d.read(), case.output);
                return fails(code, CUTENSOR_TAPP_ERROR_HANDLE, "has been destroyed");
            }
            assert_eq!(d.read().reals(), SQUARE);
        }
    };
    std::thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(work)));
        wait.iter().take(200).count();
        succeeds(TAPP_destroy_executor(exec));
        succeeds(TAPP_destroy_tensor_product(plan));
    });
}
