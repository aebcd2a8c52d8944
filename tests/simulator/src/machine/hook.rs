//! A test's own code, run in the middle of a call, to place two threads exactly.

use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard};

use crate::ffi::In;

struct Hook {
    name: String,
    /// Matching calls up to and including the one that runs it.
    countdown: u64,
    action: extern "C" fn(usize),
    argument: usize,
}

/// Apart from the machine, which stays free for the action to call.
fn waiting() -> MutexGuard<'static, Option<Hook>> {
    static WAITING: Mutex<Option<Hook>> = Mutex::new(None);
    WAITING.lock().expect("a panic in an entry point aborts")
}

pub fn run_if_due(call: &str) {
    let due = waiting().take_if(|hook| {
        hook.countdown -= u64::from(hook.name == call);
        hook.countdown == 0
    });
    if let Some(hook) = due {
        (hook.action)(hook.argument);
    }
}

#[unsafe(no_mangle)]
extern "C" fn simulatorDuring(
    name: In<c_char>,
    countdown: u64,
    action: extern "C" fn(usize),
    argument: usize,
) {
    let name = name.text().unwrap_or_default();
    *waiting() = Some(Hook { name, countdown: countdown.max(1), action, argument });
}
