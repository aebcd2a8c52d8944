//! Wrong calls get their code and a message that names the cause, and write nothing.

use std::ptr::{null, null_mut};

use cutensor::DType::*;
use cutensor_tapp::*;
use cutensor_tests::{Array, Case, Operand};

use crate::calls::*;

/// A product whose tensors each have their letters and extents, such as `("ij", &[2, 3])`.
fn labelled(tensors: [(&str, &[usize]); 4]) -> Case {
    let [a, b, c, d] =
        tensors.map(|(labels, extents)| Operand::new(Array::iota(F64, extents), labels));
    Case { inputs: vec![a, b, c], output: d.array, modes: d.modes, ..square() }
}

/// Creation fails, and so does executing what it left, which can still be destroyed.
#[track_caller]
fn is_refused(case: &Case, (op_d, prec): (i32, i32), expected: TAPP_error, words: &str) {
    let (code, plan) = try_product(case, op_d, prec);
    fails(code, expected, words);
    let mut d = Loaded::host(&case.output);
    let code = execute(plan, Target::cpu().exec, 0., [d.pointer(); 4]);
    fails(code, expected, "plan could not be created");
    assert_eq!(d.read(), case.output);
    succeeds(TAPP_destroy_tensor_product(plan));
}

#[test]
fn products_that_break_a_rule_get_the_reference_s_numbers() {
    let (i, j, ij) = (("i", &[2][..]), ("j", &[3][..]), ("ij", &[2, 3][..]));
    let (short_i, uneven) = (("i", &[1][..]), ("ii", &[2, 3][..]));
    for (tensors, code, words) in [
        ([ij, ("j", &[4]), i, i], 1, "label 106 ('j') has extent 3 in A but 4 in B"),
        ([ij, short_i, j, j], 1, "extent 2 in A but 1 in B"),
        ([short_i, j, ij, ij], 2, "extent 1 in A but 2 in D"),
        ([j, short_i, ij, ij], 3, "extent 1 in B but 2 in D"),
        ([i, i, ij, ij], 4, "label 106 ('j') of D is in neither A nor B"),
        ([i, j, i, ij], 5, "the labels of D, [105, 106], but has [105]"),
        ([i, j, ("ji", &[3, 2]), ij], 6, "but has [106, 105]"),
        ([i, j, ("ij", &[2, 1]), ij], 7, "extent 1 in C but 3 in D"),
        ([uneven, j, j, j], 9, "extent 2 in A but 3 in A"),
        ([j, uneven, j, j], 10, "extent 2 in B but 3 in B"),
        ([i, j, uneven, uneven], 11, "extent 2 in D but 3 in D"),
    ] {
        is_refused(&labelled(tensors), (0, -1), code, words);
    }
    for strides in [[1, 1], [0, 1], [-2, 1]] {
        let mut case = labelled([i, j, ij, ij]);
        case.output.strides = strides.into();
        is_refused(&case, (0, -1), 8, &format!("strides {strides:?}"));
    }
}

#[test]
fn products_with_values_out_of_range() {
    let invalid = CUTENSOR_TAPP_ERROR_INVALID;
    is_refused(&square(), (2, -1), invalid, "op_D is 2");
    is_refused(&square(), (0, 3), invalid, "prec is 3");
    let mut case = square();
    case.inputs[1].array.dtype = ComplexF32;
    is_refused(&case, (0, -1), invalid, "B is complex but D is real");
    case.inputs[1].array.strides[0] = isize::MIN;
    is_refused(&case, (0, -1), invalid, "B: extents [2, 2] with strides");
}

#[test]
fn infos_and_executors_with_values_out_of_range() {
    let (invalid, mut handle) = (CUTENSOR_TAPP_ERROR_INVALID, 0);
    let mut info = |datatype, modes, extent: i64| unsafe {
        TAPP_create_tensor_info(&mut handle, datatype, modes, &extent, &1)
    };
    fails(info(TAPP_F32, -1, 2), 14, "-1 modes");
    fails(info(TAPP_F32, 1, -2), 15, "[-2]");
    fails(info(TAPP_F32, i32::MAX, 2), invalid, "limit of 256");
    fails(info(6, 1, 2), invalid, "type is 6");
    fails(TAPP_set_nmodes(handle, 1), invalid, "info could not be created");
    for (threads, words) in [(-1, "-1 threads"), (0, "at least 1"), (i32::MAX, "at most")] {
        fails(unsafe { cutensor_tapp_create_cpu_executor(&mut handle, threads) }, invalid, words);
    }
}

#[test]
fn every_handle_is_checked_wherever_it_is_taken() {
    let (target, case) = (Target::cpu(), square());
    let library = || created(|it| unsafe { TAPP_create_handle(it) });
    let (handle, plan, matrix) = (library(), product(&case), info(&case.output));
    let create = |handle, [a, b, c, d]: [isize; 4]| unsafe {
        let ij = [0, 1].as_ptr();
        TAPP_create_tensor_product(&mut 0, handle, 0, a, ij, 0, b, ij, 0, c, ij, 0, d, ij, -1)
    };
    let run = |plan, exec| execute(plan, exec, 0., [null_mut(); 4]);
    let cap = CUTENSOR_TAPP_WORKSPACE_CAP;

    type Call<'a> = &'a dyn Fn(isize) -> TAPP_error;
    let check = |fresh: isize, other: isize, kind: &str, calls: &[Call]| {
        // The first call destroys.
        succeeds(calls[0](fresh));
        let bad = [(0, "is null"), (fresh, "destroyed"), (other, "is a TAPP_")];
        let wild =
            [1, -1, isize::MIN, isize::MAX, fresh + (1 << 40)].map(|it| (it, "never created"));
        for (call, (value, words)) in
            calls.iter().flat_map(|call| bad.iter().chain(&wild).map(move |it| (call, it)))
        {
            let code = call(*value);
            fails(code, CUTENSOR_TAPP_ERROR_HANDLE, words);
            fails(code, CUTENSOR_TAPP_ERROR_HANDLE, kind);
        }
    };
    check(
        library(),
        plan,
        "TAPP_handle",
        &[&|it| TAPP_destroy_handle(it), &|it| create(it, [matrix; 4])],
    );
    check(
        product(&case),
        target.exec,
        "TAPP_tensor_product",
        &[&|it| TAPP_destroy_tensor_product(it), &|it| run(it, target.exec)],
    );
    check(
        created(|it| unsafe { TAPP_create_executor(it) }),
        handle,
        "TAPP_executor",
        &[
            &|it| TAPP_destroy_executor(it),
            &|it| run(plan, it),
            &|it| cutensor_tapp_synchronize(it),
            &|it| unsafe { TAPP_attr_set(it, cap, (&mut 0usize as *mut usize).cast()) },
            &|it| unsafe { TAPP_attr_get(it, cap, &mut null_mut()) },
            &|it| TAPP_attr_clear(it, cap),
        ],
    );
    check(
        info(&case.output),
        plan,
        "TAPP_tensor_info",
        &[
            &|it| TAPP_destroy_tensor_info(it),
            &|it| TAPP_set_nmodes(it, 1),
            &|it| unsafe { TAPP_set_extents(it, [1, 1].as_ptr()) },
            &|it| unsafe { TAPP_set_strides(it, [1, 1].as_ptr()) },
            &|it| create(handle, [it, matrix, matrix, matrix]),
            &|it| create(handle, [matrix, it, matrix, matrix]),
            &|it| create(handle, [matrix, matrix, it, matrix]),
            &|it| create(handle, [matrix, matrix, matrix, it]),
        ],
    );
    fails(TAPP_destroy_status(0), CUTENSOR_TAPP_ERROR_HANDLE, "is null");
    fails(TAPP_destroy_status(plan), CUTENSOR_TAPP_ERROR_HANDLE, "is a TAPP_tensor_product");

    let mut untouched = [7; 2];
    assert_eq!(TAPP_get_nmodes(plan), -1);
    unsafe { TAPP_get_extents(plan, untouched.as_mut_ptr()) };
    unsafe { TAPP_get_strides(0, untouched.as_mut_ptr()) };
    assert_eq!(untouched, [7; 2]);
    // None of that harmed the live objects.
    assert_eq!(TAPP_get_nmodes(matrix), 2);
    succeeds(TAPP_destroy_tensor_info(matrix));
    succeeds(TAPP_destroy_tensor_product(plan));
    succeeds(TAPP_destroy_handle(handle));
}

#[test]
fn null_pointers_are_named() {
    let (target, case) = (Target::cpu(), square());
    let (exec, plan, matrix) = (target.exec, product(&case), info(&case.output));
    let is_null = |code, name: &str| {
        fails(code, CUTENSOR_TAPP_ERROR_NULL_POINTER, &format!("{name} is null"))
    };
    let mut buffers = [(); 4].map(|()| Loaded::host(&case.output));
    let pointers @ [a, b, c, d] = buffers.each_mut().map(Loaded::pointer);
    for (index, name) in [(0, "A"), (1, "B"), (3, "D")] {
        let mut pointers = pointers;
        pointers[index] = null_mut();
        is_null(execute(plan, exec, 1., pointers), name);
    }
    fails(execute(plan, exec, 1., [a, b, null_mut(), d]), 12, "pass D as C");
    unsafe {
        is_null(TAPP_execute_product(plan, exec, &mut 0, null(), a, b, a, c, d), "alpha");
        is_null(TAPP_execute_product(plan, exec, &mut 0, a, a, b, null(), c, d), "beta");
        is_null(TAPP_create_handle(null_mut()), "handle");
        is_null(TAPP_create_executor(null_mut()), "exec");
        is_null(TAPP_create_tensor_info(&mut 0, TAPP_F32, 1, null(), &1), "extents");
        is_null(TAPP_create_tensor_info(&mut 0, TAPP_F32, 1, &1, null()), "strides");
        is_null(TAPP_set_extents(matrix, null()), "extents");
        is_null(TAPP_attr_set(exec, CUTENSOR_TAPP_WORKSPACE_CAP, null_mut()), "value");
        is_null(TAPP_attr_get(exec, CUTENSOR_TAPP_WORKSPACE_CAP, null_mut()), "value");
        let (handle, m, ij) = (created(|it| TAPP_create_handle(it)), matrix, [0, 1].as_ptr());
        let code = TAPP_create_tensor_product(
            &mut 0,
            handle,
            0,
            m,
            ij,
            0,
            m,
            null(),
            0,
            m,
            ij,
            0,
            m,
            ij,
            -1,
        );
        is_null(code, "idx_B");
    }
    assert_eq!(buffers[3].read(), case.output);
}

#[test]
fn null_pointers_are_fine_where_nothing_is_read() {
    let (target, mut d) = (Target::cpu(), Loaded::host(&square().output));
    let mut a = Loaded::host(&square().inputs[0].array);
    let (a, none) = (a.pointer(), null_mut());
    succeeds(execute(product(&square()), target.exec, 0., [a, a, none, d.pointer()]));
    assert_eq!(d.read().reals(), [2., 3., 6., 11.]);

    let ik = ("ik", &[2, 2][..]);
    let empty_sum = product(&labelled([("ij", &[2, 0]), ("jk", &[0, 2]), ik, ik]));
    succeeds(execute(empty_sum, target.exec, 10., [none, none, d.pointer(), d.pointer()]));
    assert_eq!(d.read().reals(), [20., 30., 60., 110.]);
    let empty = ("i", &[0][..]);
    succeeds(execute(product(&labelled([empty; 4])), target.exec, 1., [none; 4]));
    let scalar = created(|it| unsafe { TAPP_create_tensor_info(it, TAPP_F32, 0, null(), null()) });
    assert_eq!(TAPP_get_nmodes(scalar), 0);
}

#[test]
fn d_shares_memory_only_with_itself_as_c() {
    let (target, mut case) = (Target::cpu(), square());
    let mut buffer = Loaded::host(&Array::iota(F64, &[16]));
    let (before, start) = (buffer.read(), buffer.pointer());
    let run = |plan, offsets: [usize; 4]| {
        execute(plan, target.exec, 1., offsets.map(|bytes| start.wrapping_byte_add(bytes)))
    };
    let (plan, overlap) = (product(&case), CUTENSOR_TAPP_ERROR_OVERLAP);
    fails(run(plan, [64, 0, 64, 64]), overlap, "D overlaps A");
    fails(run(plan, [0, 40, 64, 64]), overlap, "D overlaps B");
    fails(run(plan, [0, 0, 72, 64]), overlap, "D overlaps C");
    fails(run(plan, [0, 4, 64, 64]), CUTENSOR_TAPP_ERROR_INVALID, "not a multiple of 8");
    case.inputs[2].array.strides.reverse();
    fails(run(product(&case), [0, 0, 64, 64]), overlap, "D overlaps C");
    assert_eq!(buffer.read(), before);
}

#[test]
fn messages_are_cut_to_fit() {
    let code = TAPP_destroy_handle(0);
    let full = "handle must be a live TAPP_handle, but is null";
    let mut text = [b'#'; 8];
    let mut cut = |length| unsafe { TAPP_explain_error(code, length, text.as_mut_ptr().cast()) };
    assert_eq!([cut(0), cut(1), cut(7)], [full.len(), 0, 6]);
    assert_eq!(&text, b"handle\0#");
    assert_eq!(unsafe { TAPP_explain_error(code, 100, null_mut()) }, full.len());
    // Another code, or another thread, gets only what the code means.
    assert_eq!(explain(7), "C and D have different extents");
    let elsewhere = std::thread::spawn(move || explain(code)).join().unwrap();
    assert!(elsewhere.starts_with("a handle is null, destroyed"), "{elsewhere}");
    assert_eq!(explain(code), full);
    assert_eq!(explain(-5), "-5 is not one of this library's error codes");
}
