//! Dead-code elimination: a backward liveness analysis finds the ops that no output or table depends on.

use crate::Op;
use crate::check::tensors::{Entry, Tensors};

pub(super) fn drop_dead(mut ops: Vec<Op>, tensors: &Tensors) -> Vec<Op> {
    let mut is_needed: Vec<_> = tensors.entries().iter().map(Entry::is_exported).collect();
    let mut is_live = vec![false; ops.len()];
    for (position, op) in ops.iter().enumerate().rev() {
        if op.writes().into_iter().any(|name| is_needed[tensors.id(name)]) {
            is_live[position] = true;
            op.ins.iter().for_each(|name| is_needed[tensors.id(name)] = true);
        }
    }
    // The originals must stay covered, which takes at least one op.
    if !is_live.contains(&true) {
        return ops;
    }
    let (mut is_live, mut uncovered) = (is_live.into_iter(), Vec::new());
    ops.retain_mut(|op| {
        let is_live = is_live.next() == Some(true);
        match is_live {
            true => op.adopt(std::mem::take(&mut uncovered)),
            false => uncovered.append(&mut op.covers),
        }
        is_live
    });
    ops.last_mut().expect("some op is live").adopt(uncovered);
    ops
}
