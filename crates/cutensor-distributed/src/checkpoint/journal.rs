//! One rank's reading and writing of the parts in its share.
//!
//! The rank passes through its share in order, so its sums are those of all slices before its position. A
//! finished cell is saved once. The open cell is saved whole each time, over its last save.

use std::collections::VecDeque;
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use cutensor::Result;

use super::Folder;
use super::part::{self, Part};
use crate::Job;
use crate::execution::sums::Sums;
use crate::grid::Grid;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

/// By default, the work between saves takes at least this many times as long as a save.
const WORK_PER_SAVE: u32 = 100;

pub(crate) struct Journal<'a> {
    folder: Folder<'a>,
    identity: u64,
    grid: &'a Grid,
    share: Range<usize>,
    /// The parts beyond the position. One with a damaged header counts as empty.
    ahead: VecDeque<Range<usize>>,
    /// The starts of the files in the share that no save has yet made needless.
    files: Vec<usize>,
    /// Where the next part starts: at the share's start or a cell's. All before it is saved.
    unsaved_from: usize,
    has_unsaved_work: bool,
    interval: Option<Duration>,
    last_save: Instant,
    last_save_took: Duration,
}

impl<'a> Journal<'a> {
    pub(crate) fn open(folder: Folder<'a>, identity: u64, job: &'a Job<'_>) -> Result<Self> {
        // The root's folder may not show on this host yet.
        folder.create()?;
        let (grid, share) = (&job.grid, job.share());
        folder.remove_temporaries(&share)?;
        let files = folder.part_starts(&share)?;
        let mut ahead = VecDeque::<Range<usize>>::new();
        for &start in &files {
            // A save that was cut off may have left parts that a longer one covers.
            if ahead.back().is_some_and(|last| start < last.end) {
                continue;
            }
            match Part::open(&folder.part_path(start), identity, start, grid) {
                Ok(part) if part.slices.end > share.end => {}
                Ok(part) => ahead.push_back(part.slices),
                Err(_) => ahead.push_back(start..start),
            }
        }
        Ok(Self {
            folder,
            identity,
            grid,
            unsaved_from: share.start,
            share,
            ahead,
            files,
            has_unsaved_work: false,
            interval: job.options.checkpoint_interval,
            last_save: Instant::now(),
            last_save_took: Duration::ZERO,
        })
    }

    pub(crate) fn slices_ahead(&self) -> usize {
        self.ahead.iter().map(Range::len).sum()
    }

    pub(crate) fn has_part_at(&self, slice: usize) -> bool {
        self.ahead.front().is_some_and(|part| part.start == slice)
    }

    /// The first slice from `slice` on that no part holds.
    pub(crate) fn next_unsaved(&self, mut slice: usize) -> usize {
        for part in &self.ahead {
            if part.start != slice {
                break;
            }
            slice = part.end;
        }
        slice
    }

    /// Adds the next part to `sums` and gives its end, or else a note on why it cannot be trusted.
    pub(crate) fn resume(&mut self, sums: &mut Sums) -> Result<Result<usize, String>> {
        let slices = self.ahead.pop_front().expect("there is a part at the position");
        let path = self.folder.part_path(slices.start);
        let verified =
            Part::open(&path, self.identity, slices.start, self.grid).and_then(|mut part| {
                let is_same = part.slices == slices;
                if is_same {
                    part.verify().map(|()| part)
                } else {
                    Err(std::io::Error::other("it has changed"))
                }
            });
        let mut part = match verified {
            Ok(part) => part,
            Err(why) => {
                let path = path.display();
                return Ok(Err(format!(
                    "{path} was not used, since {why}; its slices were run again"
                )));
            }
        };
        let is_begun = slices.start > self.open_cell_start(slices.start);
        let begun = if is_begun { self.grid.cell_bytes(slices.start).len() } else { 0 };
        part.load(sums, begun).map_err(|error| self.folder.failure("read", error))?;
        if !self.has_unsaved_work {
            self.unsaved_from = self.open_cell_start(slices.end);
        }
        Ok(Ok(slices.end))
    }

    fn open_cell_start(&self, position: usize) -> usize {
        match position == self.grid.count {
            true => position,
            false => self.grid.cell(position).start.max(self.share.start),
        }
    }

    pub(crate) fn note_progress(&mut self) {
        self.has_unsaved_work = true;
    }

    pub(crate) fn is_due(&self) -> bool {
        let usual = DEFAULT_INTERVAL.max(self.last_save_took.saturating_mul(WORK_PER_SAVE));
        self.last_save.elapsed() >= self.interval.unwrap_or(usual)
    }

    /// Saves the slices before `position`.
    pub(crate) fn save(&mut self, position: usize, sums: &Sums) -> Result<()> {
        if !self.has_unsaved_work {
            return Ok(());
        }
        let (start, open) = (Instant::now(), self.open_cell_start(position));
        for slices in [self.unsaved_from..open, open..position] {
            if slices.is_empty() {
                continue;
            }
            let path = self.folder.part_path(slices.start);
            part::write(&path, self.identity, &slices, sums.get(self.grid.bytes(&slices)))
                .map_err(|error| self.folder.failure("save", error))?;
            for covered in self.files.extract_if(.., |it| slices.start < *it && *it < slices.end) {
                // One that stays is passed over.
                let _ = fs::remove_file(self.folder.part_path(covered));
            }
        }
        (self.unsaved_from, self.has_unsaved_work) = (open, false);
        (self.last_save, self.last_save_took) = (Instant::now(), start.elapsed());
        Ok(())
    }
}
