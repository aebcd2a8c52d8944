//! Offers a thread's shares to a pool, with a bounded number of jobs in that pool's queue.
//!
//! A job cannot be taken back, and a busy pool may not start it for a long time. So a job belongs to
//! no one run: when it starts, it helps with whatever its thread offers then. It then waits a
//! moment for the next offer. While enough are queued or waiting, a run adds none.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rayon::ThreadPool;

use super::shares::{Shares, lock, spin_until};

/// A job waits for no more offers after this long, so that the pool's other jobs get their turn.
const LONGEST_STAY: Duration = Duration::from_millis(5);

/// What one thread offers to one pool.
#[derive(Default)]
pub(super) struct Offer {
    pub latest: Mutex<Latest>,
    /// How many offers there have been. It changes under the lock, and is watched without.
    count: AtomicUsize,
}

#[derive(Default)]
pub(super) struct Latest {
    shares: Weak<Shares>,
    /// Jobs that will look at the shares: those that have not started, and those that wait.
    pub idle: usize,
}

impl Offer {
    /// The work of one job, which counts as idle at first.
    fn help(&self) {
        let (arrival, mut seen) = (Instant::now(), None);
        loop {
            let mut latest = lock(&self.latest);
            latest.idle -= 1;
            let count = self.count.load(Ordering::Relaxed);
            if seen == Some(count) {
                return;
            }
            let shares = latest.shares.upgrade();
            drop(latest);
            if let Some(shares) = shares {
                shares.help();
            }
            if arrival.elapsed() > LONGEST_STAY {
                return;
            }
            lock(&self.latest).idle += 1;
            seen = Some(count);
            spin_until(|| self.count.load(Ordering::Relaxed) != count);
        }
    }
}

/// `None` stands for the thread's current pool.
type Pool = Option<Weak<ThreadPool>>;

type Offers = RefCell<Vec<(Pool, Arc<Offer>)>>;

thread_local! {
    static OFFERS: Offers = const { RefCell::new(Vec::new()) };
}

/// Asks up to `helpers` threads of `pool`, or else of the current pool, to help with `shares`.
pub(super) fn offer(shares: &Arc<Shares>, helpers: usize, pool: Option<&Arc<ThreadPool>>) {
    let offer = offer_to(pool);
    let missing = {
        let mut latest = lock(&offer.latest);
        let missing = helpers.saturating_sub(latest.idle);
        *latest = Latest { shares: Arc::downgrade(shares), idle: latest.idle + missing };
        offer.count.fetch_add(1, Ordering::Relaxed);
        missing
    };
    for offer in std::iter::repeat_n(offer, missing) {
        let job = move || offer.help();
        match pool {
            Some(pool) => pool.spawn(job),
            None => rayon::spawn(job),
        }
    }
}

/// This thread's offer to `pool`.
pub(super) fn offer_to(pool: Option<&Arc<ThreadPool>>) -> Arc<Offer> {
    let find = |offers: &Offers| {
        let mut offers = offers.borrow_mut();
        let is_wanted = |known: &Pool| known.as_ref().map(Weak::as_ptr) == pool.map(Arc::as_ptr);
        if let Some((_, offer)) = offers.iter().find(|(known, _)| is_wanted(known)) {
            return Arc::clone(offer);
        }
        offers.retain(|(known, _)| known.as_ref().is_none_or(|pool| pool.strong_count() > 0));
        Arc::clone(&offers.push_mut((pool.map(Arc::downgrade), Arc::default())).1)
    };
    // A thread that is exiting has nowhere to keep one.
    OFFERS.try_with(find).unwrap_or_default()
}
