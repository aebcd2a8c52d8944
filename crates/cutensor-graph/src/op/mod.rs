//! The nodes of a graph.

mod fuse;
mod place;
mod sym;
mod view;

use std::collections::HashSet;
use std::hash::Hash;

use cutensor::Error;

pub(crate) use fuse::check_fused;
pub use fuse::fuse;
pub use place::{Access, Dst, Row, Window};
pub use sym::{FusedClass, Sym, TensorOpSpec};
pub use view::View;

/// One node of a graph over named tensors. All its reads happen before any of its writes.
///
/// An op is plain data, which [`Graph::push`](crate::Graph::push) checks. Its methods never fail,
/// whatever its fields hold.
///
/// ```
/// use cutensor_graph::{Dst, Op, Row, Sym};
///
/// let key = Sym::einsum("dk,k->d").op("key", &["weights", "x"]);
/// assert_eq!((key.kind(), key.result()), ("Einsum", Some("key")));
///
/// let cached = Op { dst: Dst::rows("cache", 0, Row::parameter("position")), ..key };
/// assert_eq!(cached.result(), None);
/// assert_eq!((cached.writes(), cached.row_params()), (vec!["cache"], vec!["position"]));
/// ```
#[derive(Clone, Debug)]
pub struct Op {
    /// What is computed.
    pub sym: Sym,
    /// The operands.
    pub ins: Vec<String>,
    /// How each operand is read.
    pub access: Vec<Access>,
    /// The name of the first result. If that lands in a table or a wider tensor, this is only a
    /// label. For an in-place update it is the first table updated.
    pub out: String,
    /// Where the first result lands.
    pub dst: Dst,
    /// Further results, each written whole into its own buffer.
    pub keeps: Vec<String>,
    /// The original ops that this one computes or has made unnecessary, numbered in the order that
    /// they were pushed. After any rewrite, each is covered by exactly one op of the graph.
    pub covers: Vec<usize>,
}

impl Op {
    /// The most parts that a [fused](fuse()) op may have. The limit may rise.
    pub const MAX_PARTS: usize = 48;

    /// The primitive, if the op is one.
    pub fn prim(&self) -> Option<&TensorOpSpec> {
        match &self.sym {
            Sym::Prim(spec) => Some(spec),
            Sym::Fused { .. } | Sym::View(_) | Sym::Quantize { .. } => None,
        }
    }

    /// The primitive's name, the fused class, `View` or `Quantize`.
    pub fn kind(&self) -> &str {
        self.sym.name()
    }

    /// The tensor computed whole into its own buffer. There is none for a write to rows or a window,
    /// an in-place update or a quantisation.
    pub fn result(&self) -> Option<&str> {
        let mut last = self;
        while last.is_fused() {
            last = last.parts().last()?;
        }
        let last = &last.sym;
        let is_plain = !matches!(last, Sym::Quantize { .. }) && last.state().is_empty();
        (is_plain && self.dst == Dst::Own).then_some(&self.out)
    }

    /// The positions in [`ins`](Self::ins) that are written in place, by the op or any part.
    pub fn state_inputs(&self) -> Vec<usize> {
        if !self.is_fused() {
            return self.sym.state().to_vec();
        }
        let updated: HashSet<_> = (self.leaves())
            .flat_map(|part| {
                part.sym.state().iter().filter_map(|&at| part.ins.get(at).zip(part.access.get(at)))
            })
            .collect();
        let operands = self.operands().enumerate();
        operands.filter(|(_, operand)| updated.contains(operand)).map(|(at, _)| at).collect()
    }

    /// Every tensor written, once each: the destination's buffer, the operands updated in place,
    /// [`keeps`](Self::keeps), and each table or wider tensor that a part lands in.
    pub fn writes(&self) -> Vec<&str> {
        let updated = self.state_inputs().into_iter().filter_map(|position| self.ins.get(position));
        let landings = self.leaves().filter_map(|part| part.dst.tensor());
        let further = updated.chain(&self.keeps).map(String::as_str).chain(landings);
        distinct(std::iter::once(self.dst.tensor().unwrap_or(&self.out)).chain(further))
    }

    /// The parameters that name the rows in which the op, or any part, lands; once each.
    pub fn row_params(&self) -> Vec<&str> {
        distinct(std::iter::once(self).chain(self.leaves()).filter_map(|op| op.dst.parameter()))
    }

    pub(crate) fn is_fused(&self) -> bool {
        matches!(self.sym, Sym::Fused { .. })
    }

    /// The parts of a fused op; any other is its own only part.
    pub(crate) fn parts(&self) -> &[Self] {
        match &self.sym {
            Sym::Fused { parts, .. } => parts,
            _ => std::slice::from_ref(self),
        }
    }

    /// The unfused ops within this one, in order; it is its own only leaf if it is not fused. Only
    /// an op made by hand, which no graph takes, has parts within parts.
    fn leaves(&self) -> impl Iterator<Item = &Self> {
        let (mut siblings, mut outer) = (self.parts().iter(), Vec::new());
        std::iter::from_fn(move || {
            loop {
                match siblings.next() {
                    Some(part) if part.is_fused() => {
                        outer.push(std::mem::replace(&mut siblings, part.parts().iter()));
                    }
                    Some(part) => return Some(part),
                    None => siblings = outer.pop()?,
                }
            }
        })
    }

    /// As [`parts`](Self::parts), by value.
    pub(crate) fn into_parts(self) -> Vec<Self> {
        match self.sym {
            Sym::Fused { parts, .. } => parts,
            _ => vec![self],
        }
    }

    pub(crate) fn operands(&self) -> impl Iterator<Item = (&String, &Access)> {
        self.ins.iter().zip(&self.access)
    }

    /// Adds the [`covers`](Self::covers) of an op that a pass is removing.
    pub(crate) fn adopt(&mut self, mut covers: Vec<usize>) {
        if let Sym::Fused { parts, .. } = &mut self.sym
            && let Some(last) = parts.last_mut()
        {
            last.adopt(covers.clone());
        }
        // Moving the shorter list keeps a long chain of adoptions linear.
        if covers.len() > self.covers.len() {
            std::mem::swap(&mut covers, &mut self.covers);
        }
        self.covers.append(&mut covers);
    }

    /// How errors name the op.
    pub(crate) fn title(&self) -> String {
        let number = self.covers.iter().max().map_or(String::new(), |number| format!("{number} "));
        format!("op {number}(`{}` = {})", self.out, self.kind())
    }
}

/// The names that an unfused op defines. They are for its last results, in order.
pub(crate) fn result_names(op: &Op) -> impl Iterator<Item = &String> {
    let is_named = op.dst == Dst::Own && op.sym.state().is_empty();
    is_named.then_some(&op.out).into_iter().chain(&op.keeps)
}

/// Makes an error name the op that it is about.
pub(crate) fn blame(op: &Op) -> impl Fn(Error) -> Error {
    |error| Error::new(error.kind(), format!("{}: {error}", op.title()))
}

/// Each item once, in order of first appearance.
fn distinct<T: Copy + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    if items.len() > 1 {
        let mut seen = HashSet::with_capacity(items.len());
        items.retain(|&item| seen.insert(item));
    }
    items
}
