//! Hashes of the factors, which show whether ranks, or a job and its checkpoint, have the same data.
//!
//! A factor's digest is the wrapping sum of its pieces' hashes, each seeded by the piece's place. So it does
//! not depend on layouts, or on how many ranks hold the pieces.

use std::collections::HashMap;
use std::ops::Range;

use cutensor::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::arguments::Arguments;
use super::packing::Packer;
use crate::checkpoint::Folder;
use crate::grid::{self, Window};
use crate::protocol::Call;
use crate::{Job, invalid};

/// A rank that has all of a factor up to this size hashes all of it. Beyond, every rank reading everything
/// would take longer than its share, so it hashes its window.
const HASHED_WHOLE_BYTES: usize = 1 << 30;

#[derive(Deserialize, Serialize)]
struct Digest {
    /// What the rank has hashed, and the digest of that.
    window: Window,
    seen: u64,
    /// The part of it from pieces that no earlier share reads.
    owned: u64,
}

#[derive(Deserialize, Serialize)]
struct Declaration {
    digests: Vec<Digest>,
    scalars: Vec<u128>,
    wanted: Range<usize>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Agreement {
    /// For each rank, the slices whose cells it wants.
    pub(super) wanted: Vec<Range<usize>>,
    /// The identity of the checkpoint, if there is one.
    pub(super) checkpoint: u64,
}

pub(super) fn agree(
    call: &mut Call<'_>,
    job: &Job<'_>,
    arguments: &Arguments<'_, '_>,
) -> Result<Agreement> {
    let folder = job.options.checkpoint.as_deref().map(Folder::new);
    let is_needed = folder.is_some() || (call.size > 1 && !job.options.trusts_operands);
    let own = Declaration {
        digests: if is_needed { digests(call, job, arguments)? } else { vec![] },
        scalars: arguments.scalars.iter().map(|it| it.to_bits(job.problem.arithmetic())).collect(),
        wanted: arguments.wanted.clone(),
    };
    call.all_reduce(own, |all| {
        compare(&all)?;
        let whole = |index: usize| {
            let parts = all.iter().filter_map(|rank| rank.digests.get(index));
            parts.fold(0u64, |sum, digest| sum.wrapping_add(digest.owned))
        };
        let digests = (0..arguments.factors.len()).map(whole).collect();
        let checkpoint = folder.map_or(Ok(0), |folder| folder.claim(job, digests))?;
        Ok(Agreement { wanted: all.into_iter().map(|it| it.wanted).collect(), checkpoint })
    })
}

fn digests(
    call: &mut Call<'_>,
    job: &Job<'_>,
    arguments: &Arguments<'_, '_>,
) -> Result<Vec<Digest>> {
    let (grid, share, mut packer) = (&job.grid, job.share(), Packer::new()?);
    let mut digests = vec![];
    for (factor, given) in job.problem.factors().iter().zip(&arguments.factors) {
        let tensor = factor.tensor();
        let hashes_whole = grid::lengths(&given.held) == tensor.extents()
            && tensor.element_count() * tensor.dtype().size() <= HASHED_WHOLE_BYTES;
        let slices = if hashes_whole { 0..grid.count } else { share.clone() };
        let mut digest = Digest { window: grid.window_of(factor, &slices), seen: 0, owned: 0 };
        for first in grid.pieces_of(factor, &slices) {
            super::share::check_for_stop(call, job)?;
            let piece = given.part(&grid.window_of(factor, &(first..first + 1)))?;
            let mut hasher = Xxh3::with_seed(first as u64);
            packer.pack(piece, &job.device, &mut |bytes| {
                hasher.update(bytes);
                Ok(())
            })?;
            let hash = hasher.digest();
            digest.seen = digest.seen.wrapping_add(hash);
            digest.owned = digest.owned.wrapping_add(if share.contains(&first) { hash } else { 0 });
        }
        digests.push(digest);
    }
    Ok(digests)
}

fn compare(all: &[Declaration]) -> Result<()> {
    let mut firsts = HashMap::new();
    for (rank, declared) in all.iter().enumerate() {
        if declared.scalars != all[0].scalars {
            return Err(invalid(format!("rank {rank} was given other scalars than rank 0")));
        }
        for (input, Digest { window, seen, .. }) in declared.digests.iter().enumerate() {
            let &mut (first, expected) = firsts.entry((input, window)).or_insert((rank, seen));
            if seen != expected {
                let message =
                    format!("rank {rank} was given other data for input {input} than rank {first}");
                return Err(invalid(message));
            }
        }
    }
    Ok(())
}
