//! Regroups the accesses of a warp's lanes into requests, and measures each request.
//!
//! Lanes run one after another, so a request is taken to be the n-th execution of one instruction
//! by each lane.

use std::collections::{BTreeSet, HashMap};

use super::WARP;
use super::thread::Thread;
use crate::Report;
use crate::program::Space;

const BANKS: usize = 32;
const BANK_BYTES: usize = 4;
const SECTOR_BYTES: u64 = 32;
const WIDE_BYTES: usize = 16;

struct Request {
    space: Space,
    length: usize,
    addresses: [Option<u64>; WARP],
}

#[derive(Default)]
pub(super) struct Profile {
    /// By instruction and lane.
    executions: HashMap<(u32, usize), u32>,
    /// By instruction and execution.
    requests: HashMap<(u32, u32), Request>,
    report: Report,
}

impl Profile {
    pub fn report(&self) -> Report {
        self.report
    }

    pub fn record(&mut self, thread: &Thread, space: Space, address: u64, length: usize) {
        let lane = thread.index as usize % WARP;
        let execution = self.executions.entry((thread.next, lane)).or_default();
        *execution += 1;
        let empty = Request { space, length, addresses: [None; WARP] };
        self.requests.entry((thread.next, *execution)).or_insert(empty).addresses[lane] =
            Some(address);
    }

    pub fn finish_warp(&mut self) {
        self.executions.clear();
        let report = &mut self.report;
        for (_, request) in self.requests.drain() {
            if request.space == Space::Shared {
                report.worst_bank_conflict =
                    report.worst_bank_conflict.max(request.bank_conflict());
            } else {
                let addresses: BTreeSet<u64> = request.addresses.into_iter().flatten().collect();
                let sectors: BTreeSet<u64> = addresses.iter().map(|a| a / SECTOR_BYTES).collect();
                let bytes = (addresses.len() * request.length) as u64;
                report.global_bytes_requested += bytes;
                report.global_bytes_wide += if request.length >= WIDE_BYTES { bytes } else { 0 };
                report.global_bytes_moved += sectors.len() as u64 * SECTOR_BYTES;
            }
        }
    }
}

impl Request {
    /// Wide requests are served a half or a quarter of a warp at a time, and only lanes that are
    /// served together can conflict.
    fn bank_conflict(&self) -> u32 {
        let words_each = self.length.div_ceil(BANK_BYTES);
        let conflict = |lanes: &[Option<u64>]| {
            let firsts = lanes.iter().flatten().map(|&address| address as usize / BANK_BYTES);
            let words: BTreeSet<usize> =
                firsts.flat_map(|first| first..first + words_each).collect();
            let mut load = [0; BANKS];
            words.iter().for_each(|word| load[word % BANKS] += 1);
            load.into_iter().max()
        };
        self.addresses.chunks(WARP / words_each).filter_map(conflict).max().unwrap_or(0)
    }
}
