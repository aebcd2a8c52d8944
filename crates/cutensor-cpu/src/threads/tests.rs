//! Shares on pools that are free, blocked or late.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Threads;
use super::offers::offer_to;
use super::shares::lock;

/// Turns a deadlock into a failure.
fn watched(test: fn()) {
    let (alive, watch) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        test();
    });
    assert_ne!(watch.recv_timeout(Duration::from_secs(300)), Err(RecvTimeoutError::Timeout));
    thread.join().unwrap();
}

fn pool(threads: usize) -> Arc<ThreadPool> {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap().into()
}

/// Blocks every thread of `pool` until the caller waits at the barrier too.
fn block(pool: &ThreadPool) -> Arc<Barrier> {
    let barrier = Arc::new(Barrier::new(pool.current_num_threads() + 1));
    let shared = Arc::clone(&barrier);
    pool.spawn_broadcast(move |_| {
        shared.wait();
        shared.wait();
    });
    barrier.wait();
    barrier
}

/// Returns only if `workers` threads take a share each.
fn meet(threads: &Threads, workers: usize) {
    let barrier = Barrier::new(workers);
    threads.run(workers, &|_| _ = barrier.wait());
}

#[test]
fn each_share_has_run_once_on_return() {
    watched(|| {
        let threads = Threads::pool(pool(3));
        for workers in (0..9).cycle().take(3000) {
            let calls: Vec<_> = (0..workers).map(|_| AtomicUsize::new(0)).collect();
            threads.run(workers, &|index| {
                std::thread::yield_now();
                calls[index].fetch_add(1, Ordering::Relaxed);
            });
            assert!(calls.into_iter().all(|count| count.into_inner() == 1));
        }
    });
}

#[test]
fn free_threads_take_shares() {
    watched(|| {
        let pool = pool(3);
        for _ in 0..50 {
            meet(&Threads::pool(Arc::clone(&pool)), 3);
            pool.install(|| meet(&Threads::current(), 3));
            meet(&Threads::current(), 2);
        }
    });
}

#[test]
fn a_blocked_pool_holds_nothing_up_and_gathers_no_jobs() {
    watched(|| {
        let (blocked, calls) = (pool(2), AtomicUsize::new(0));
        let release = block(&blocked);
        for _ in 0..100 {
            let threads = Threads::pool(Arc::clone(&blocked));
            threads.run(3, &|_| _ = calls.fetch_add(1, Ordering::Relaxed));
        }
        assert_eq!(calls.into_inner(), 300);
        assert_eq!(lock(&offer_to(Some(&blocked)).latest).idle, 2);
        meet(&Threads::pool(pool(2)), 3);

        // The jobs of the first run help with this one.
        let meeting = Barrier::new(3);
        Threads::pool(blocked).run(3, &|index| {
            if index == 0 {
                release.wait();
            }
            meeting.wait();
        });
    });
}

#[test]
fn a_panic_reaches_the_caller_after_the_other_shares() {
    watched(|| {
        let (threads, caller) = (Threads::pool(pool(2)), std::thread::current().id());
        for caller_panics in [false, true] {
            let (meeting, finished) = (Barrier::new(2), AtomicUsize::new(0));
            let work = |_| {
                meeting.wait();
                if (std::thread::current().id() == caller) == caller_panics {
                    std::panic::panic_any(7u8);
                }
                finished.fetch_add(1, Ordering::Relaxed);
            };
            let panic = catch_unwind(AssertUnwindSafe(|| threads.run(2, &work))).unwrap_err();
            assert_eq!((panic.downcast_ref(), finished.into_inner()), (Some(&7u8), 1));
        }
        meet(&threads, 3);
    });
}
