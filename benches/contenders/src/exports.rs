//! The functions that Python calls. Each writes its reply, as JSON, through a callback.

use std::ffi::{CStr, c_char, c_void};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Contender, Planned, Request};

type Reply = extern "C" fn(text: *const u8, len: usize);

/// Consecutive elements of the planned type.
#[repr(C)]
struct Array {
    start: *mut c_void,
    len: usize,
}

fn send(reply: Reply, outcome: Result<Value>) {
    let text = outcome.unwrap_or_else(|error| json!({ "error": error.to_string() })).to_string();
    reply(text.as_ptr(), text.len());
}

/// Replies with an empty object, or with an error and then returns null.
///
/// # Safety
///
/// `request` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn plan(request: *const c_char, reply: Reply) -> Option<Box<Planned>> {
    // SAFETY: as the caller promises.
    let text = unsafe { CStr::from_ptr(request) }.to_bytes();
    let planned =
        serde_json::from_slice(text).map_err(Into::into).and_then(|it| Request::plan(&it));
    let planned = planned.map_err(|error| send(reply, Err(error))).ok()?;
    send(reply, Ok(json!({})));
    Some(Box::new(planned))
}

/// Replies with the seconds that `runs` runs took.
///
/// # Safety
///
/// `arrays` has the inputs and then the outputs. They are valid, and no output overlaps another array.
#[unsafe(no_mangle)]
unsafe extern "C" fn measure(
    planned: &Planned,
    arrays: *const Array,
    inputs: usize,
    outputs: usize,
    runs: usize,
    reply: Reply,
) {
    // SAFETY: as the caller promises.
    let outcome = unsafe {
        let (inputs, outputs) =
            std::slice::from_raw_parts(arrays, inputs + outputs).split_at(inputs);
        match planned {
            Planned::Single(contender) => measure_as(&**contender, inputs, outputs, runs),
            Planned::Double(contender) => measure_as(&**contender, inputs, outputs, runs),
        }
    };
    send(reply, outcome);
}

/// # Safety
///
/// As for [`measure`], with elements of type `T`.
unsafe fn measure_as<T>(
    contender: &dyn Contender<T>,
    inputs: &[Array],
    outputs: &[Array],
    runs: usize,
) -> Result<Value> {
    let whole = |array: &Array| std::ptr::slice_from_raw_parts_mut(array.start.cast(), array.len);
    // SAFETY: as the caller promises.
    let (inputs, mut outputs): (Vec<&[T]>, Vec<&mut [T]>) = unsafe {
        (
            inputs.iter().map(|array| &*whole(array)).collect(),
            outputs.iter().map(|array| &mut *whole(array)).collect(),
        )
    };
    Ok(json!({ "seconds": contender.time(&inputs, &mut outputs, runs)?.as_secs_f64() }))
}

#[unsafe(no_mangle)]
extern "C" fn release(_planned: Option<Box<Planned>>) {}
