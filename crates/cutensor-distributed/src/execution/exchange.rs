//! Adding the ranks' sums, and bringing the result to those that want it.
//!
//! A cell that several ranks add to is divided among them, and each adds up one part: a reduce-scatter. Then
//! every finished byte has one owner, which sends it on. The order of each sum is fixed: the owner's term,
//! then the others by rank.

use std::ops::Range;

use cutensor::Result;

use super::sums::Sums;
use crate::protocol::{Call, TRAILER_BYTES, garbled};

/// A multiple of every element's size.
const ALIGNMENT: usize = 16;

/// A smaller part would cost more in latency than it saves in bandwidth.
const LEAST_PART_BYTES: usize = 64 << 10;

/// A rank has about this much on its way at once, in messages up to the second size.
const BYTES_IN_FLIGHT: usize = 256 << 20;
const MOST_CHUNK_BYTES: usize = 16 << 20;

pub(super) fn chunk_bytes(ranks: usize) -> usize {
    (BYTES_IN_FLIGHT / ranks).clamp(LEAST_PART_BYTES, MOST_CHUNK_BYTES) / ALIGNMENT * ALIGNMENT
}

/// Bytes of the sums, with the rank that finishes them and all that add to them.
struct Part {
    bytes: Range<usize>,
    owner: usize,
    /// Ranks with no slices may lie between.
    contributors: Range<usize>,
}

struct Transfer {
    peer: usize,
    bytes: Range<usize>,
}

/// Rank `r` has added to the bytes `held[r]`, which ascend, and ends with the result in `wanted[r]`.
pub(super) fn complete(
    call: &mut Call<'_>,
    sums: &mut Sums,
    held: &[Range<usize>],
    wanted: &[Range<usize>],
    chunk: usize,
) -> Result<()> {
    let (parts, rank) = (parts(held), call.rank);
    let (mut sends, mut receives) = (vec![], vec![]);
    for Part { bytes, owner, contributors } in &parts {
        let mut others = contributors.clone().filter(|&it| it != *owner && !held[it].is_empty());
        if *owner == rank {
            receives.extend(others.map(|peer| Transfer { peer, bytes: bytes.clone() }));
        } else if contributors.contains(&rank) && others.any(|it| it == rank) {
            sends.push(Transfer { peer: *owner, bytes: bytes.clone() });
        }
    }
    transfer(call, sums, &sends, &receives, chunk, Sums::add)?;

    let (mut sends, mut receives) = (vec![], vec![]);
    for part in &parts {
        let transfer = |peer: usize, wanted: &Range<usize>| {
            let bytes = part.bytes.start.max(wanted.start)..part.bytes.end.min(wanted.end);
            (peer != rank && !bytes.is_empty()).then_some(Transfer { peer, bytes })
        };
        if part.owner == rank {
            sends.extend(wanted.iter().enumerate().filter_map(|(peer, it)| transfer(peer, it)));
        } else {
            receives.extend(transfer(part.owner, &wanted[rank]));
        }
    }
    let overwrite = |sums: &mut Sums, start: usize, bytes: &[u8]| {
        sums.get_mut(start..start + bytes.len()).copy_from_slice(bytes);
    };
    transfer(call, sums, &sends, &receives, chunk, overwrite)
}

fn parts(held: &[Range<usize>]) -> Vec<Part> {
    let holders: Vec<_> = (0..held.len()).filter(|&rank| !held[rank].is_empty()).collect();
    let mut bounds: Vec<_> =
        holders.iter().flat_map(|&it| [held[it].start, held[it].end]).collect();
    bounds.sort_unstable();
    bounds.dedup();
    let mut parts = vec![];
    for (&start, &end) in bounds.iter().zip(bounds.iter().skip(1)) {
        let ranks = &holders[holders.partition_point(|&it| held[it].end <= start)..];
        let ranks = &ranks[..ranks.partition_point(|&it| held[it].start <= start)];
        let (Some(&first), Some(&last)) = (ranks.first(), ranks.last()) else { continue };
        let length = (end - start).div_ceil(ranks.len()).max(LEAST_PART_BYTES);
        let length = length.next_multiple_of(ALIGNMENT);
        parts.extend((start..end).step_by(length).zip(ranks).map(|(start, &owner)| Part {
            bytes: start..end.min(start + length),
            owner,
            contributors: first..last + 1,
        }));
    }
    parts
}

/// Moves a chunk of every transfer in each round. Receivers acknowledge a round before the next, or a
/// sender would queue a copy of everything. Both ends list the transfers between them in the same order.
fn transfer(
    call: &mut Call<'_>,
    sums: &mut Sums,
    sends: &[Transfer],
    receives: &[Transfer],
    chunk: usize,
    apply: impl Fn(&mut Sums, usize, &[u8]),
) -> Result<()> {
    let longest = sends.iter().chain(receives).map(|it| it.bytes.len()).max().unwrap_or(0);
    for offset in (0..longest).step_by(chunk) {
        let is_running = |it: &&Transfer| it.bytes.len() > offset;
        let goes_on = |it: &&Transfer| it.bytes.len() > offset + chunk;
        let piece = |it: &Transfer| {
            it.bytes.start + offset..it.bytes.end.min(it.bytes.start + offset + chunk)
        };
        for send in sends.iter().filter(is_running) {
            let mut message = Vec::with_capacity(piece(send).len() + TRAILER_BYTES);
            message.extend_from_slice(sums.get(piece(send)));
            call.send(send.peer, message)?;
        }
        for receive in receives.iter().filter(is_running) {
            let (message, piece) = (call.receive(receive.peer)?, piece(receive));
            if message.len() != piece.len() {
                return Err(garbled());
            }
            apply(sums, piece.start, &message);
        }
        receives.iter().filter(goes_on).try_for_each(|it| call.send(it.peer, vec![]))?;
        sends.iter().filter(goes_on).try_for_each(|it| call.receive(it.peer).map(drop))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cutensor::{DType, Device};

    use super::*;
    use crate::Group;

    #[test]
    fn sums_in_many_chunks_reach_every_rank_that_wants_them() {
        const CELL: usize = 3 * LEAST_PART_BYTES + 40;
        let term = |rank: usize, byte: usize| (byte * 7 + byte / 251 + rank * 31) as u8;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let (ranks, cells, per_cell) =
                (random.usize(2..6), random.usize(1..4), random.usize(1..5));
            let mut bounds: Vec<_> =
                (1..ranks).map(|_| random.usize(..=cells * per_cell)).collect();
            bounds.extend([0, cells * per_cell]);
            bounds.sort_unstable();
            let cells_of = |share: &[usize]| match share[0] < share[1] {
                true => share[0] / per_cell * CELL..share[1].div_ceil(per_cell) * CELL,
                false => 0..0,
            };
            let held: Vec<_> = bounds.windows(2).map(cells_of).collect();
            let wish = |rank: usize| {
                [0..0, held[rank].clone(), 0..cells * CELL][random.usize(..3)].clone()
            };
            let wanted: Vec<_> = (0..ranks).map(wish).collect();
            Group::on_devices(&vec![Device::cpu_serial(); ranks], |group, _| {
                let (own, wish) = (&held[group.rank()], &wanted[group.rank()]);
                let mut sums = Sums::new(DType::U8, own, wish)?;
                let terms: Vec<_> = own.clone().map(|byte| term(group.rank(), byte)).collect();
                sums.add(own.start, &terms);
                group.call("testing", |call| complete(call, &mut sums, &held, &wanted, 20_000))?;
                let total = |byte| {
                    let adding = (0..ranks).filter(|&rank| held[rank].contains(&byte));
                    adding.fold(0u8, |sum, rank| sum.wrapping_add(term(rank, byte)))
                };
                assert!(sums.get(wish.clone()).iter().copied().eq(wish.clone().map(total)));
                Ok(())
            })
            .unwrap();
        }
    }
}
