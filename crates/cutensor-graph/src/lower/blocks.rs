//! Runs a chain of products and row programs in blocks of rows.
//!
//! In attention each row of scores is made by one product, normalised, and summed by another, with no
//! regard for the other rows. So only a block of them need exist at a time; and where a mask hides the
//! later columns from all its rows, the block can stop short.
//!
//! This is the chunking of queries in Rabe and Staats, "Self-attention does not need O(n²) memory" (2021).
//! Rows stay whole, so unlike FlashAttention it needs no online softmax, and takes any row program.

use std::collections::{HashMap, HashSet};

use cutensor::{BinaryOp, DType, Mode, Result, TensorDescriptor};
use cutensor_core::lowering::{Buffer, Slot};
use cutensor_core::program::Instruction;

use super::masks::{Affine, Masks};
use super::{Draft, Formula, LabelledSlot, Limit, Temporaries};

/// With fewer rows in a block, packing the other factor again for each takes much of the time. With
/// more, long rows leave the cache.
const LEAST_ROWS: usize = 64;
/// A block has fewer all the same if it would exceed this. Two are alive at once.
const MOST_BYTES: usize = 12 << 20;
/// The two blocks that are alive at once take at most half of a workspace cap.
const BLOCKS_PER_CAP: usize = 4;
/// Each block is steps of its own, so beyond this many they grow instead.
const MOST_BLOCKS: usize = 4096;
/// Blocks pay if what passes along the chain is this many times the size of its other tensors, or
/// exceeds the second limit.
const LEAST_GROWTH: usize = 2;
const ALWAYS_BLOCKED_BYTES: usize = 64 << 20;
/// The longest chain, which bounds the search for one.
const MOST_LINKS: usize = 8;
/// Rows whose pitch is a multiple of this would cause conflict misses, so they are padded by a cache line.
const ALIASED_BYTES: usize = 1024;
const CACHE_LINE: usize = 64;

/// The bytes of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockSize {
    aim: usize,
    most: usize,
    /// What passes along a chain is always cut into blocks if it exceeds this.
    always_above: usize,
}

impl BlockSize {
    /// It stays in the second-level cache.
    pub(crate) const CPU: Self =
        Self { aim: 512 << 10, most: MOST_BYTES, always_above: ALWAYS_BLOCKED_BYTES };
    /// It gives each launch enough to do.
    pub(crate) const GPU: Self = Self { aim: MOST_BYTES, ..Self::CPU };

    /// The same, shrunk to fit a workspace cap.
    pub(super) fn within(self, cap: Option<usize>) -> Self {
        let share = cap.unwrap_or(usize::MAX) / BLOCKS_PER_CAP;
        Self {
            aim: self.aim.min(share),
            most: self.most.min(share),
            always_above: self.always_above.min(share),
        }
    }
}

/// A draft of a chain. Its modes are named by the axes of the *link*: the tensor that the last reads.
struct Member {
    position: usize,
    /// For each axis of the link, the mode here.
    modes: Vec<Mode>,
}

struct Chain {
    /// First to last.
    members: Vec<Member>,
    extents: Vec<usize>,
    /// The axes of the link that every member keeps.
    rows: Vec<usize>,
    /// The bytes of one row, in the largest tensor between two members.
    row_bytes: usize,
    /// The axis that the last member sums, and the region that hides its end, along the link's axes.
    mask: Option<(usize, Affine)>,
}

pub(super) fn cut_chains(
    drafts: Vec<Draft>,
    size: BlockSize,
    temporaries: &mut Temporaries,
) -> Result<Vec<Draft>> {
    let mut finder = ChainFinder {
        drafts: &drafts,
        reads: HashMap::new(),
        writes: HashMap::new(),
        hidden: vec![],
        taken: HashSet::new(),
    };
    drafts
        .iter()
        .flat_map(|it| &it.inputs)
        .for_each(|input| *finder.reads.entry(input.slot.buffer()).or_default() += 1);
    let (mut masks, mut replacements) = (Masks::default(), HashMap::new());
    for (position, draft) in drafts.iter().enumerate() {
        finder.hidden.push(masks.hidden(draft));
        if let Some(chain) = finder.chain_to(position)
            && let Some(tiles) = chain.tiles(&drafts, size)
        {
            finder.taken.extend(chain.members.iter().map(|member| member.position));
            replacements.insert(position, chain.blocks(&drafts, &tiles, temporaries)?);
        }
        for output in &draft.outputs {
            finder.writes.entry(output.slot.buffer()).or_default().push(position);
        }
    }
    let taken = finder.taken;
    let mut cut = Vec::with_capacity(drafts.len());
    for (position, draft) in drafts.into_iter().enumerate() {
        match taken.contains(&position) {
            true => cut.extend(replacements.remove(&position).unwrap_or_default()),
            false => cut.push(draft),
        }
    }
    Ok(cut)
}

struct ChainFinder<'a> {
    drafts: &'a [Draft],
    /// How many inputs of the whole graph are in each buffer.
    reads: HashMap<Buffer, usize>,
    /// The drafts so far that write each buffer.
    writes: HashMap<Buffer, Vec<usize>>,
    hidden: Vec<Option<Affine>>,
    taken: HashSet<usize>,
}

impl ChainFinder<'_> {
    /// The draft that makes `input` for its reader alone, and would read the same if it ran now.
    fn producer(&self, input: &LabelledSlot) -> Option<usize> {
        let buffer = input.slot.buffer();
        let &[position] = self.writes.get(&buffer)?.as_slice() else { return None };
        let draft = &self.drafts[position];
        let is_unchanged = |it: &LabelledSlot| {
            self.writes.get(&it.slot.buffer()).is_none_or(|all| all.last() < Some(&position))
        };
        let is_private = matches!(buffer, Buffer::Temporary(_))
            && self.reads[&buffer] == 1
            && draft.outputs.len() == 1;
        (is_private && !self.taken.contains(&position) && draft.inputs.iter().all(is_unchanged))
            .then_some(position)
    }

    /// The largest input of the draft at `position` that has a [producer](Self::producer), and that.
    fn link(&self, position: usize) -> Option<(&LabelledSlot, usize)> {
        let inputs = self.drafts[position].inputs.iter();
        inputs
            .filter_map(|input| Some((input, self.producer(input)?)))
            .max_by_key(|(input, _)| input.bytes())
    }

    /// The chain that ends with the sum at `last`, and begins with the nearest that sums another axis.
    fn chain_to(&self, last: usize) -> Option<Chain> {
        let end = &self.drafts[last];
        let (link, _) = self.link(last).filter(|_| !end.reduced.is_empty())?;
        let [output] = end.outputs.as_slice() else { return None };
        let (modes, extents): (Vec<_>, Vec<_>) =
            link.axes().filter(|it| it.1.1 != 0).map(|(mode, it)| (mode, it.0)).unzip();
        let is_distinct =
            |modes: &[Mode]| (1..modes.len()).all(|at| !modes[..at].contains(&modes[at]));
        let mut rows: Vec<_> =
            (0..modes.len()).filter(|&axis| output.modes.contains(&modes[axis])).collect();
        let (mut members, mut size) = (vec![Member { position: last, modes }], 0);
        loop {
            let reader = members.last()?;
            let (link, position) = self
                .link(reader.position)
                .filter(|_| members.len() <= MOST_LINKS && is_distinct(&reader.modes))?;
            // A block has no broadcast axes, so a sum along one would lose its repeats.
            let sums = &self.drafts[reader.position].reduced;
            if link.axes().any(|(mode, (_, stride))| stride == 0 && sums.contains(&mode)) {
                return None;
            }
            let (draft, written) = (&self.drafts[position], &self.drafts[position].outputs[0]);
            let seen = link.modes_of(written).filter(|seen| seen.len() == extents.len())?;
            let own = |mode: &Mode| Some(written.modes[seen.iter().position(|it| it == mode)?]);
            let modes: Vec<_> = reader.modes.iter().map(own).collect::<Option<_>>()?;
            // A later block must not read what an earlier one has written.
            if draft
                .inputs
                .iter()
                .chain(&end.inputs)
                .any(|input| input.slot.buffer() == output.slot.buffer())
            {
                return None;
            }
            rows.retain(|&axis| !draft.reduced.contains(&modes[axis]));
            size = size.max(written.slot.tensor().dtype().size());
            let is_first = draft.reduced.iter().any(|mode| !modes.contains(mode));
            members.push(Member { position, modes });
            if is_first {
                break;
            }
        }
        members.reverse();
        let row_len: usize = (0..extents.len())
            .filter(|axis| !rows.contains(axis))
            .map(|axis| extents[axis])
            .product();
        let mut chain = Chain { members, extents, rows, row_bytes: row_len * size, mask: None };
        chain.mask = self.mask(&chain);
        (row_len > 1 && !chain.extents.contains(&0)).then_some(chain)
    }

    fn mask(&self, chain: &Chain) -> Option<(usize, Affine)> {
        let axes: Vec<_> = (0..chain.extents.len() as Mode).collect();
        let region =
            |member: &Member| self.hidden[member.position].as_ref()?.renamed(&member.modes, &axes);
        let last = chain.members.last()?;
        let hidden = region(last)?;
        let mut others =
            hidden.positions.iter().filter(|&(&axis, _)| !chain.rows.contains(&(axis as usize)));
        let (Some((&column, 1)), None) = (others.next(), others.next()) else { return None };
        let sums = |member: &Member| {
            self.drafts[member.position].reduced.contains(&member.modes[column as usize])
        };
        let agrees = |member: &Member| !sums(member) || region(member).as_ref() == Some(&hidden);
        // A mask that depends on a parameter makes the steps bounded, and bounded steps allocate when they
        // are planned again. So it is used only in a chain that is bounded already.
        let is_bounded =
            chain.members.iter().any(|member| !self.drafts[member.position].limits.is_empty());
        let can_follow = hidden.parameter.is_none_or(|(_, factor)| factor == -1 && is_bounded);
        let is_stored =
            self.drafts[last.position].outputs[0].modes.contains(&last.modes[column as usize]);
        (sums(last) && !is_stored && can_follow && chain.members.iter().all(agrees))
            .then_some((column as usize, hidden))
    }
}

impl Chain {
    /// The extents of a block of the link, unless the chain is best left as it is.
    fn tiles(&self, drafts: &[Draft], size: BlockSize) -> Option<Vec<usize>> {
        let (first, last) = (&self.members[0], self.members.last()?);
        let all_rows: usize = self.rows.iter().map(|&axis| self.extents[axis]).product();
        let wanted = (size.aim / self.row_bytes)
            .max(LEAST_ROWS.min(size.most / self.row_bytes))
            .max(all_rows.div_ceil(MOST_BLOCKS));
        let bytes = all_rows * self.row_bytes;
        let link = drafts[self.members[self.members.len() - 2].position].outputs[0].slot.buffer();
        let others =
            || drafts[last.position].inputs.iter().filter(|input| input.slot.buffer() != link);
        let ends = drafts[first.position]
            .inputs
            .iter()
            .chain(others())
            .chain(&drafts[last.position].outputs);
        let pays = bytes / LEAST_GROWTH
            >= ends.map(LabelledSlot::bytes).fold(0, usize::saturating_add)
            || bytes > size.always_above;
        let mut tiles = self.extents.clone();
        if all_rows <= wanted || !pays {
            return self
                .mask
                .as_ref()
                .filter(|(_, hidden)| hidden.parameter.is_some())
                .map(|_| tiles);
        }
        // Rows that share the other factor stay together; and of those, the ones that share their mask.
        let mut order = self.rows.clone();
        order.sort_by_key(|&axis| {
            let is_batch = others().any(|input| input.modes.contains(&last.modes[axis]));
            let is_masked = self
                .mask
                .as_ref()
                .is_some_and(|(_, hidden)| hidden.positions.contains_key(&(axis as Mode)));
            (is_batch, is_masked, std::cmp::Reverse(axis))
        });
        let mut room = wanted;
        for axis in order {
            tiles[axis] = self.extents[axis].div_ceil(self.extents[axis].div_ceil(room.max(1)));
            room /= self.extents[axis];
        }
        Some(tiles)
    }

    fn blocks(
        &self,
        drafts: &[Draft],
        tiles: &[usize],
        temporaries: &mut Temporaries,
    ) -> Result<Vec<Draft>> {
        let counts: Vec<_> =
            self.extents.iter().zip(tiles).map(|(extent, &tile)| extent.div_ceil(tile)).collect();
        // Every block has the same temporaries, so that they stay in the cache.
        let mut links = Vec::new();
        for member in &self.members[..self.members.len() - 1] {
            links.push(link_block(
                &drafts[member.position].outputs[0],
                member,
                tiles,
                temporaries,
            )?);
        }
        let mut blocks = Vec::new();
        for mut index in 0..counts.iter().product() {
            let mut spans = vec![(0, 0); tiles.len()];
            for axis in (0..tiles.len()).rev() {
                let start = index % counts[axis] * tiles[axis];
                (spans[axis], index) =
                    ((start, tiles[axis].min(self.extents[axis] - start)), index / counts[axis]);
            }
            let followed = self.shorten(&mut spans);
            for (at, member) in self.members.iter().enumerate() {
                let mut draft = drafts[member.position].clone();
                narrow(&mut draft, &member.modes, &spans)?;
                draft.limits.extend(followed.iter().map(|limit| Limit {
                    mode: member.modes[limit.mode as usize],
                    ..limit.clone()
                }));
                let block_of = |link: &Slot| -> Result<LabelledSlot> {
                    let cut = |slot: Slot, axis: usize| slot.narrow(axis, 0, spans[axis].1);
                    Ok(LabelledSlot {
                        slot: (0..spans.len()).try_fold(link.clone(), cut)?,
                        modes: member.modes.clone(),
                    })
                };
                if let Some(before) = at.checked_sub(1) {
                    let buffer = drafts[self.members[before].position].outputs[0].slot.buffer();
                    let read = draft.inputs.iter_mut().find(|input| input.slot.buffer() == buffer);
                    *read.expect("a member reads the one before") = block_of(&links[before])?;
                }
                if let Some(link) = links.get(at) {
                    draft.outputs[0] = block_of(link)?;
                }
                blocks.push(draft);
            }
        }
        Ok(blocks)
    }

    /// Ends the block with the last column that one of its rows can see, or gives the bound that will.
    /// One column always stays, so that a row which is hidden altogether is still NaN.
    fn shorten(&self, spans: &mut [(usize, usize)]) -> Option<Limit> {
        let (column, hidden) = self.mask.as_ref()?;
        let rows = hidden.positions.iter().filter(|&(&axis, _)| axis as usize != *column);
        let least = rows.map(|(&axis, &factor)| {
            let (start, length) = spans[axis as usize];
            (factor * start as i64).min(factor * (start + length - 1) as i64)
        });
        let visible = (1 - hidden.constant - least.sum::<i64>()).max(1) as usize;
        let Some((input, _)) = hidden.parameter else {
            spans[*column].1 = visible.min(spans[*column].1);
            return None;
        };
        let parameter =
            Slot::whole(Buffer::Input(input), TensorDescriptor::contiguous(&[], DType::I64).ok()?);
        Some(Limit { mode: *column as Mode, parameter, offset: visible as isize })
    }
}

/// A temporary for one block of `written`, laid out as that is, with the axes of the link.
fn link_block(
    written: &LabelledSlot,
    member: &Member,
    tiles: &[usize],
    temporaries: &mut Temporaries,
) -> Result<Slot> {
    let position = |modes: &[Mode], mode: &Mode| {
        modes.iter().position(|own| own == mode).expect("both have the same modes")
    };
    let mut extents: Vec<_> =
        written.modes.iter().map(|mode| tiles[position(&member.modes, mode)]).collect();
    let dtype = written.slot.tensor().dtype();
    if let Some(line) =
        extents.last_mut().filter(|line| (**line * dtype.size()).is_multiple_of(ALIASED_BYTES))
    {
        *line += CACHE_LINE / dtype.size();
    }
    let order: Vec<_> = member.modes.iter().map(|mode| position(&written.modes, mode)).collect();
    temporaries.add(TensorDescriptor::contiguous(&extents, dtype)?).permute(&order)
}

/// Cuts `draft` to a start and a length along each of `modes`.
fn narrow(draft: &mut Draft, modes: &[Mode], spans: &[(usize, usize)]) -> Result<()> {
    for (&mode, &(start, length)) in modes.iter().zip(spans) {
        draft
            .inputs
            .iter_mut()
            .chain(&mut draft.outputs)
            .try_for_each(|it| it.narrow(mode, start, length))?;
        draft
            .limits
            .iter_mut()
            .filter(|it| it.mode == mode)
            .for_each(|it| it.offset -= start as isize);
    }
    let Formula::Program { program, counters, .. } = &mut draft.formula else { return Ok(()) };
    let start = |counter: usize| {
        modes.iter().position(|&mode| mode == counters[counter]).map_or(0, |axis| spans[axis].0)
    };
    *program = program.rewritten(program.stores().iter().copied(), |builder, instruction| {
        match instruction {
            Instruction::Counter(counter) if start(counter) > 0 => {
                let position = builder.push(instruction)?;
                let origin = builder.constant(start(counter) as i64, DType::I64)?;
                builder.binary(BinaryOp::Add, position, origin)
            }
            other => builder.push(other),
        }
    })?;
    Ok(())
}
