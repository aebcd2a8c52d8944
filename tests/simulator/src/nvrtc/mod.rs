//! The entry points of `libnvrtc`. The real compiler does the work, but a "cubin" is its PTX.

mod memo;
mod real;

use std::ffi::c_char;

use crate::config::CONFIG;
use crate::fault::{Failure, Outcome, fault};
use crate::ffi::{In, Out};
use crate::machine::table::{Id, Object};
use crate::machine::{self, Machine};

type Status = i32;

const SUCCESS: Status = 0;
const INVALID_INPUT: Status = 3;
const INTERNAL_ERROR: Status = 11;

/// Ends the PTX that stands for a cubin.
pub const CUBIN_MARK: &str = "\n// cubin\n";

/// All that decides what the compiler gives.
#[derive(Clone, Debug, Default)]
struct Request {
    source: String,
    name: String,
    /// Each header's name and text.
    headers: Vec<(String, String)>,
    options: Vec<String>,
}

#[derive(Default)]
struct Compiled {
    status: Status,
    log: String,
    ptx: String,
    has_cubin: bool,
}

pub struct Program {
    request: Request,
    compiled: Compiled,
}

impl Object for Program {
    const NOUN: &'static str = "NVRTC program";
}

fn status(outcome: Outcome) -> Status {
    outcome.map_or_else(|failure| failure.status.unwrap_or(INVALID_INPUT), |()| SUCCESS)
}

fn call(name: &'static str, body: impl FnOnce(&mut Machine) -> Outcome) -> Status {
    status(machine::enter(name, INTERNAL_ERROR, body))
}

fn texts(list: In<In<c_char>>, count: i32) -> Outcome<Vec<String>> {
    let count = usize::try_from(count).map_err(|_| fault!(Argument, "a count of {count}"))?;
    list.read(count)?.into_iter().map(In::text).collect()
}

fn compiled(machine: &Machine, program: Id) -> Outcome<&Compiled> {
    Ok(&machine.programs.get(program)?.compiled)
}

/// The terminated text of the stand-in, or nothing if the target was a virtual architecture.
fn cubin(compiled: &Compiled) -> Vec<u8> {
    if compiled.has_cubin {
        format!("{}{CUBIN_MARK}\0", compiled.ptx).into_bytes()
    } else {
        Vec::new()
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcVersion(major: Out<i32>, minor: Out<i32>) -> Status {
    let version = CONFIG.nvrtc_version;
    call("nvrtcVersion", |_| major.set(version / 1000).and(minor.set(version % 1000 / 10)))
}

const ARCHITECTURES: [i32; 12] = [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetNumSupportedArchs(count: Out<i32>) -> Status {
    call("nvrtcGetNumSupportedArchs", |_| count.set(ARCHITECTURES.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetSupportedArchs(architectures: Out<i32>) -> Status {
    call("nvrtcGetSupportedArchs", |_| architectures.write(&ARCHITECTURES))
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetErrorString(status: Status) -> *const c_char {
    let name = match status {
        SUCCESS => c"NVRTC_SUCCESS",
        INVALID_INPUT => c"NVRTC_ERROR_INVALID_INPUT",
        5 => c"NVRTC_ERROR_INVALID_OPTION",
        6 => c"NVRTC_ERROR_COMPILATION",
        INTERNAL_ERROR => c"NVRTC_ERROR_INTERNAL_ERROR",
        _ => c"NVRTC_ERROR unknown",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcCreateProgram(
    program: Out<Id>,
    source: In<c_char>,
    name: In<c_char>,
    header_count: i32,
    headers: In<In<c_char>>,
    header_names: In<In<c_char>>,
) -> Status {
    call("nvrtcCreateProgram", |machine| {
        let request = Request {
            source: source.text()?,
            name: name.text().unwrap_or_else(|_| "default_program".into()),
            headers: texts(header_names, header_count)?
                .into_iter()
                .zip(texts(headers, header_count)?)
                .collect(),
            options: Vec::new(),
        };
        program.set(machine.programs.insert(Program { request, compiled: Compiled::default() }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcDestroyProgram(program: Option<&mut Id>) -> Status {
    call("nvrtcDestroyProgram", |machine| {
        machine.programs.remove(program.map_or(0, std::mem::take)).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcCompileProgram(
    program: Id,
    option_count: i32,
    options: In<In<c_char>>,
) -> Status {
    let mut request = Request::default();
    let accepted = machine::enter("nvrtcCompileProgram", INTERNAL_ERROR, |machine| {
        real::require_loaded()?;
        request = machine.programs.get(program)?.request.clone();
        request.options = texts(options, option_count)?;
        machine.counters.compilations += 1;
        Ok(())
    });
    status(accepted.and_then(|()| {
        // Compiling is slow, so other threads have the machine meanwhile.
        let compiled = memo::compile(&request);
        let status = compiled.status;
        machine::lock().programs.get_mut(program)?.compiled = compiled;
        if status == SUCCESS { Ok(()) } else { Err(Failure::error(status, "see the log")) }
    }))
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetProgramLogSize(program: Id, size: Out<usize>) -> Status {
    call("nvrtcGetProgramLogSize", |machine| size.set(compiled(machine, program)?.log.len() + 1))
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetProgramLog(program: Id, log: Out<u8>) -> Status {
    call("nvrtcGetProgramLog", |machine| log.write_text(&compiled(machine, program)?.log))
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetPTXSize(program: Id, size: Out<usize>) -> Status {
    call("nvrtcGetPTXSize", |machine| size.set(compiled(machine, program)?.ptx.len() + 1))
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetPTX(program: Id, ptx: Out<u8>) -> Status {
    call("nvrtcGetPTX", |machine| ptx.write_text(&compiled(machine, program)?.ptx))
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetCUBINSize(program: Id, size: Out<usize>) -> Status {
    call("nvrtcGetCUBINSize", |machine| size.set(cubin(compiled(machine, program)?).len()))
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetCUBIN(program: Id, image: Out<u8>) -> Status {
    call("nvrtcGetCUBIN", |machine| image.write(&cubin(compiled(machine, program)?)))
}
