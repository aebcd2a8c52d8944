//! A line on standard error that shows how far long work has come.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use cutensor::Progress;

use crate::failure::Outcome;

/// Work that ends sooner shows nothing.
const INTERVAL: Duration = Duration::from_millis(500);

/// A log gets a line this often.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// Who is told.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Nobody,
    Terminal,
    /// A batch job's log too. Under a launcher, standard error is never a terminal.
    TerminalOrLog,
}

/// Calls `run` this many times, and meanwhile reports what `gauge` says.
pub fn repeat(
    gauge: &Progress,
    audience: Audience,
    times: u32,
    mut run: impl FnMut() -> Outcome,
) -> Outcome {
    let is_terminal = io::stderr().is_terminal();
    let interval = match audience {
        Audience::Terminal | Audience::TerminalOrLog if is_terminal => INTERVAL,
        Audience::TerminalOrLog => LOG_INTERVAL,
        Audience::Terminal | Audience::Nobody => return (0..times).try_for_each(|_| run()),
    };
    let finished = &AtomicU32::new(0);
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        // Without a thread the work is still done, only silently.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let (start, mut width) = (Instant::now(), 0);
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let runs = f64::from(finished.load(Ordering::Relaxed)) + gauge.fraction();
                let line = describe(runs / f64::from(times), start.elapsed());
                let _ = if is_terminal {
                    width = line.len().max(width);
                    write!(io::stderr(), "\r{line:width$}")
                } else {
                    writeln!(io::stderr(), "{line}")
                };
            }
            if width > 0 {
                let _ = write!(io::stderr(), "\r{:width$}\r", "");
            }
        });
        (0..times).try_for_each(|index| {
            finished.store(index, Ordering::Relaxed);
            run()
        })
    })
}

fn describe(fraction: f64, elapsed: Duration) -> String {
    let seconds = elapsed.as_secs_f64();
    if fraction > 0.0 && fraction < 1.0 {
        let (percent, left) = (100.0 * fraction, seconds / fraction - seconds);
        format!("running: {percent:.1}% after {seconds:.0} s, about {left:.0} s left")
    } else {
        format!("running: {seconds:.0} s")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_is_given_only_where_it_is_known() {
        let elapsed = Duration::from_secs(10);
        assert_eq!(describe(0.25, elapsed), "running: 25.0% after 10 s, about 30 s left");
        assert_eq!(describe(0.0, elapsed), "running: 10 s");
    }
}
