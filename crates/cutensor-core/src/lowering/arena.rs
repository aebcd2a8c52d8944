//! Static memory planning: places a candidate's temporaries in one block of memory, by their liveness.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use super::{Buffer, Phase, Step};
use crate::launch::WORKSPACE_ALIGNMENT;

/// With more temporaries than this alive at a time, on average, comparing them all takes too long.
const MAX_MEAN_CONFLICTS: usize = 64;
/// How many orders are tried before the best so far is taken.
const MAX_ATTEMPTS: usize = 32;

/// A layout is good enough if it exceeds the peak of live bytes by no more than the peak over this.
const SLACK_DIVISOR: u128 = 8;
/// A temporary that lies too high gains half its priority, and the peak over this, so that even the
/// smallest soon moves up the order.
const BOOST_DIVISOR: u128 = 32;

/// The addresses of temporaries. Those that are never alive together share memory.
#[derive(Clone, Debug)]
pub struct Arena {
    offsets: HashMap<usize, usize>,
    bytes: usize,
    peak_live_bytes: usize,
}

struct Temporary {
    number: usize,
    bytes: usize,
    /// Bytes before the element at index zero, which negative strides reach.
    lead: usize,
    first_step: usize,
    last_step: usize,
}

impl Arena {
    /// Lays out the temporaries of `steps`. Sizes saturate, so a huge one is refused later as such.
    pub fn new(steps: &[Step]) -> Self {
        let temporaries = live_ranges(steps);
        let (mut alive, mut live_bytes) = (LiveSet::default(), 0);
        let (mut peak_live_bytes, mut conflict_count) = (0, 0);
        for (index, temporary) in temporaries.iter().enumerate() {
            while let Some(ended) = alive.pop_before(temporary) {
                live_bytes -= temporaries[ended].bytes as u128;
            }
            conflict_count += alive.0.len();
            alive.push(index, temporary);
            live_bytes += temporary.bytes as u128;
            peak_live_bytes = peak_live_bytes.max(live_bytes);
        }
        let starts = match conflict_count <= MAX_MEAN_CONFLICTS * temporaries.len() {
            true => greedy_by_size(&temporaries, peak_live_bytes),
            false => best_fit(&temporaries),
        };
        let saturate = |bytes: u128| usize::try_from(bytes).unwrap_or(usize::MAX);
        let placed = || temporaries.iter().zip(&starts);
        let offsets = placed().map(|(it, start)| (it.number, saturate(start + it.lead as u128)));
        let bytes = placed().map(|(it, start)| saturate(start + it.bytes as u128)).max();
        Self {
            offsets: offsets.collect(),
            bytes: bytes.unwrap_or(0),
            peak_live_bytes: saturate(peak_live_bytes),
        }
    }

    /// Bytes from the start of the block to the element at index zero of temporary `number`.
    pub fn offset(&self, number: usize) -> usize {
        self.offsets[&number]
    }

    /// The size of the block, a multiple of [`WORKSPACE_ALIGNMENT`].
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The most bytes alive at one step: the least that any layout could need.
    pub fn peak_live_bytes(&self) -> usize {
        self.peak_live_bytes
    }
}

/// The positions of the live temporaries, the first to end on top.
#[derive(Default)]
struct LiveSet(BinaryHeap<(Reverse<usize>, usize)>);

impl LiveSet {
    fn push(&mut self, index: usize, temporary: &Temporary) {
        self.0.push((Reverse(temporary.last_step), index));
    }

    /// Takes out one that ends before `next` starts.
    fn pop_before(&mut self, next: &Temporary) -> Option<usize> {
        let &(Reverse(last_step), _) = self.0.peek()?;
        if last_step < next.first_step { self.0.pop().map(|(_, index)| index) } else { None }
    }
}

/// Greedy by size (Pisarchyk and Lee, "Efficient memory management for deep neural net inference", 2020),
/// here with first fit: small temporaries fill the gaps that large ones leave. Those that end up far
/// above the `peak` of live bytes are placed earlier in the next attempt.
fn greedy_by_size(temporaries: &[Temporary], peak: u128) -> Vec<u128> {
    let mut conflicts = vec![Vec::new(); temporaries.len()];
    let mut alive: Vec<usize> = Vec::new();
    for (index, temporary) in temporaries.iter().enumerate() {
        alive.retain(|&other| temporaries[other].last_step >= temporary.first_step);
        alive.iter().for_each(|&other| conflicts[other].push(index));
        conflicts[index].extend(&alive);
        alive.push(index);
    }
    let sizes: Vec<_> = temporaries.iter().map(|temporary| temporary.bytes as u128).collect();
    let (goal, mut priorities) = (peak + peak / SLACK_DIVISOR, sizes.clone());
    let mut best = (u128::MAX, Vec::new());
    for _ in 0..MAX_ATTEMPTS {
        let starts = first_fit(&sizes, &conflicts, &priorities);
        let mut height = 0;
        for ((start, size), priority) in starts.iter().zip(&sizes).zip(&mut priorities) {
            height = height.max(start + size);
            if start + size > goal {
                *priority += *priority / 2 + peak / BOOST_DIVISOR;
            }
        }
        if height < best.0 {
            best = (height, starts);
        }
        if height <= goal {
            break;
        }
    }
    best.1
}

fn first_fit(sizes: &[u128], conflicts: &[Vec<usize>], priorities: &[u128]) -> Vec<u128> {
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    order.sort_by_key(|&index| Reverse(priorities[index]));
    let (mut starts, mut taken) = (vec![None; sizes.len()], Vec::new());
    for index in order {
        taken.clear();
        taken.extend(
            conflicts[index]
                .iter()
                .filter_map(|&conflict| Some((starts[conflict]?, sizes[conflict]))),
        );
        taken.sort_unstable();
        let mut start = 0;
        for &(taken_start, taken_size) in &taken {
            if start + sizes[index] <= taken_start {
                break;
            }
            start = start.max(taken_start + taken_size);
        }
        starts[index] = Some(start);
    }
    starts.into_iter().flatten().collect()
}

/// Best fit, in order of first use, as a memory allocator would place them.
fn best_fit(temporaries: &[Temporary]) -> Vec<u128> {
    let mut gaps = Gaps::default();
    gaps.insert(0, u128::MAX);
    let (mut alive, mut starts) = (LiveSet::default(), Vec::with_capacity(temporaries.len()));
    for (index, temporary) in temporaries.iter().enumerate() {
        while let Some(ended) = alive.pop_before(temporary) {
            gaps.free(starts[ended], temporaries[ended].bytes as u128);
        }
        starts.push(gaps.take(temporary.bytes as u128));
        alive.push(index, temporary);
    }
    starts
}

/// Free ranges, of which no two touch.
#[derive(Default)]
struct Gaps {
    length_at: BTreeMap<u128, u128>,
    /// Each as its length and start.
    by_length: BTreeSet<(u128, u128)>,
}

impl Gaps {
    fn take(&mut self, bytes: u128) -> u128 {
        let &(_, start) =
            self.by_length.range((bytes, 0)..).next().expect("the last gap has no end");
        let length = self.remove(start);
        self.insert(start + bytes, length - bytes);
        start
    }

    fn free(&mut self, mut start: u128, mut length: u128) {
        if length == 0 {
            return;
        }
        length += self.remove(start + length);
        if let Some((&before, &reach)) = self.length_at.range(..start).next_back()
            && before + reach == start
        {
            (start, length) = (before, length + self.remove(before));
        }
        self.insert(start, length);
    }

    fn insert(&mut self, start: u128, length: u128) {
        if length > 0 {
            self.length_at.insert(start, length);
            self.by_length.insert((length, start));
        }
    }

    /// Gives the length of the gap at `start`, or 0 if there was none.
    fn remove(&mut self, start: u128) -> u128 {
        let length = self.length_at.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        length
    }
}

/// Liveness analysis: the temporaries of `steps`, in order of first use. One that carries a value into a
/// slice, from before the loop or from an earlier slice, is alive for the whole loop.
fn live_ranges(steps: &[Step]) -> Vec<Temporary> {
    let mut temporaries: Vec<Temporary> = Vec::new();
    let mut positions = HashMap::new();
    let loop_start = steps.iter().take_while(|step| step.condition.phase == Phase::Once).count();
    for (time, step) in steps.iter().enumerate() {
        let phase = step.condition.phase;
        for slot in step.inputs.iter().chain(&step.outputs) {
            let Buffer::Temporary(number) = slot.buffer() else { continue };
            let position = *positions.entry(number).or_insert_with(|| {
                let (span, size) =
                    (slot.buffer_tensor().span(), slot.buffer_tensor().dtype().size());
                let bytes = (span.len() * size).next_multiple_of(WORKSPACE_ALIGNMENT);
                let lead = span.start.unsigned_abs() * size;
                let is_carried = !matches!(phase, Phase::Once | Phase::Each);
                let (first_step, last_step) =
                    if is_carried { (loop_start, steps.len()) } else { (time, time) };
                temporaries.push(Temporary { number, bytes, lead, first_step, last_step });
                temporaries.len() - 1
            });
            let temporary = &mut temporaries[position];
            let is_read_by_every_slice = phase != Phase::Once && temporary.first_step < loop_start;
            let end = if is_read_by_every_slice { steps.len() } else { time };
            temporary.last_step = temporary.last_step.max(end);
        }
    }
    temporaries.sort_by_key(|temporary| temporary.first_step);
    temporaries
}
