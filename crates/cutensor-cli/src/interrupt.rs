//! Ctrl-C, and a scheduler's signal that time is up.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use cutensor::Progress;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level;

use crate::failure::{Failure, Outcome};

/// One keystroke can arrive twice, from the terminal and from a launcher.
const ECHO_MILLISECONDS: u64 = 500;

/// Makes the first signal cancel `job`, and a later one end the process at once.
#[allow(unsafe_code)]
pub fn cancel_on_signal(job: &Progress) -> Outcome {
    static FIRST: AtomicU64 = AtomicU64::new(u64::MAX);
    static START: OnceLock<Instant> = OnceLock::new();
    let start = *START.get_or_init(Instant::now);
    for signal in [SIGINT, SIGTERM] {
        let job = job.clone();
        let handler = move || {
            let now = start.elapsed().as_millis() as u64;
            if now.saturating_sub(FIRST.fetch_min(now, Ordering::Relaxed)) > ECHO_MILLISECONDS {
                low_level::exit(128 + signal);
            }
            job.cancel();
        };
        // SAFETY: the handler only reads a clock, uses atomics and calls `_exit`, which are all
        // async-signal-safe.
        unsafe { low_level::register(signal, handler) }
            .map_err(|error| Failure::other(format!("cannot catch signal {signal}: {error}")))?;
    }
    Ok(())
}
