//! The entry points through which a test steers the doubles, and the check at exit.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};

use super::table::next_id;
use super::{Machine, lock};
use crate::ffi::In;
use crate::{Counters, FaultKind, MatmulRefusal};

/// The exit status of a process with faults or leaks.
const FAULTY: c_int = 70;

/// A failure waiting for its call.
#[derive(Default)]
pub struct Injection {
    /// The entry point whose calls count, or `None` for all.
    name: Option<String>,
    /// Matching calls up to and including the one that fails; zero when disarmed.
    countdown: u64,
    pub status: Option<i32>,
    struck: Option<&'static str>,
}

impl Injection {
    pub fn strikes(&mut self, call: &'static str) -> bool {
        if self.countdown == 0 || self.name.as_ref().is_some_and(|name| name != call) {
            return false;
        }
        self.countdown -= 1;
        self.struck = (self.countdown == 0).then_some(call);
        self.struck.is_some()
    }
}

impl Machine {
    fn report_leaks(&mut self) {
        let mut counts = BTreeMap::<&str, usize>::new();
        for (_, noun) in self.live().filter(|(id, _)| *id > self.leaks_taken) {
            *counts.entry(noun).or_default() += 1;
        }
        for (noun, count) in counts {
            self.report(FaultKind::Leak, format!("{noun}: {count} never destroyed"));
        }
        self.leaks_taken = next_id();
    }
}

unsafe extern "C" {
    #[cfg(target_os = "linux")]
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    safe fn _exit(status: c_int) -> !;
}

/// Elsewhere the simulator builds, so that the CPU's tests do, but it fails to start.
#[cfg(not(target_os = "linux"))]
unsafe fn on_exit(_: extern "C" fn(c_int, *mut c_void), _: *mut c_void) -> c_int {
    -1
}

pub fn check_at_exit() {
    extern "C" fn check(status: c_int, _: *mut c_void) {
        let mut machine = lock();
        // A program that is failing already need not tidy up.
        if status == 0 {
            machine.report_leaks();
        }
        if !machine.faults.is_empty() {
            eprintln!("simulator: failing the process for {} faults", machine.faults.len());
            _exit(FAULTY);
        }
    }
    // SAFETY: the handler stays mapped, because the library is linked with `nodelete`.
    let status = unsafe { on_exit(check, std::ptr::null_mut()) };
    assert_eq!(status, 0, "cannot register the check at exit");
}

#[unsafe(no_mangle)]
extern "C" fn simulatorCounters() -> Counters {
    let machine = lock();
    Counters {
        live_objects: machine.live().count() as u64,
        live_bytes: machine.memory.used(),
        ..machine.counters
    }
}

#[unsafe(no_mangle)]
extern "C" fn simulatorResetPeak() {
    let mut machine = lock();
    machine.counters.peak_bytes = machine.memory.used();
}

#[unsafe(no_mangle)]
extern "C" fn simulatorCalls(name: In<c_char>) -> u64 {
    let name = name.text().unwrap_or_default();
    lock().calls.get(name.as_str()).copied().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn simulatorReportLeaks() {
    lock().report_leaks();
}

#[unsafe(no_mangle)]
extern "C" fn simulatorTakeFaults(
    sink: extern "C" fn(*mut c_void, FaultKind, *const u8, usize),
    list: *mut c_void,
) {
    for fault in lock().faults.drain(..) {
        sink(list, fault.kind, fault.message.as_ptr(), fault.message.len());
    }
}

/// A null name matches every call, and a zero status lets the library choose.
#[unsafe(no_mangle)]
extern "C" fn simulatorInject(name: In<c_char>, countdown: u64, status: i32) {
    let status = (status != 0).then_some(status);
    lock().injection = Injection { name: name.text().ok(), countdown, status, struck: None };
}

/// Points `name` at the entry point that failed and returns its length, which is zero for none.
#[unsafe(no_mangle)]
extern "C" fn simulatorDisarm(name: &mut *const u8) -> usize {
    let struck = std::mem::take(&mut lock().injection).struck.unwrap_or_default();
    *name = struck.as_ptr();
    struck.len()
}

#[unsafe(no_mangle)]
extern "C" fn simulatorRefusePlans(refuse: bool) {
    lock().cutensor.refuse_plans = refuse;
}

#[unsafe(no_mangle)]
extern "C" fn simulatorRefuseExecutions(refuse: bool) {
    lock().cutensor.refuse_executions = refuse;
}

#[unsafe(no_mangle)]
extern "C" fn simulatorLastPreference(attributes: &mut [i32; 7]) {
    *attributes = lock().cutensor.last_preference;
}

#[unsafe(no_mangle)]
extern "C" fn simulatorSetBusy(busy: bool) {
    lock().busy = busy;
}

#[unsafe(no_mangle)]
extern "C" fn simulatorRefuseMatmuls(refusal: MatmulRefusal) {
    lock().cublas_lt.refusal = refusal;
}
