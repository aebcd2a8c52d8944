//! Walks of an op's parts that do not recurse.
//!
//! A graph refuses a part that is fused itself, but the fields of an op are public, so parts can be
//! nested to any depth before it gets there. Derived `Clone`, `Debug` and `Drop` would overflow the
//! stack on those.

use std::{fmt, iter, mem};

use super::{Op, Sym};

impl Op {
    /// The unfused ops within this one, in order; it is its own only leaf if it is not fused.
    pub(super) fn leaves(&self) -> impl Iterator<Item = &Self> {
        let (mut siblings, mut outer) = (self.parts().iter(), Vec::new());
        iter::from_fn(move || {
            loop {
                match siblings.next() {
                    Some(part) if part.is_fused() => {
                        outer.push(mem::replace(&mut siblings, part.parts().iter()));
                    }
                    Some(part) => return Some(part),
                    None => siblings = outer.pop()?,
                }
            }
        })
    }

    fn clone_without_parts(&self) -> Self {
        Self {
            sym: self.sym.clone_without_parts(),
            ins: self.ins.clone(),
            access: self.access.clone(),
            out: self.out.clone(),
            dst: self.dst.clone(),
            keeps: self.keeps.clone(),
            covers: self.covers.clone(),
        }
    }
}

impl Sym {
    fn clone_without_parts(&self) -> Self {
        match *self {
            Self::Prim(ref spec) => Self::Prim(spec.clone()),
            Self::Fused { class, .. } => Self::Fused { class, parts: vec![] },
            Self::View(ref view) => Self::View(view.clone()),
            Self::Quantize { group } => Self::Quantize { group },
        }
    }
}

impl Clone for Sym {
    fn clone(&self) -> Self {
        let mut copy = self.clone_without_parts();
        let (mut next, mut pending) = (Some((self, &mut copy)), Vec::new());
        while let Some((Self::Fused { parts: originals, .. }, Self::Fused { parts, .. })) = next {
            *parts = originals.iter().map(Op::clone_without_parts).collect();
            let nested = originals.iter().zip(parts).filter(|(original, _)| original.is_fused());
            pending.extend(nested.map(|(original, part)| (&original.sym, &mut part.sym)));
            next = pending.pop();
        }
        copy
    }
}

impl Drop for Sym {
    fn drop(&mut self) {
        let Self::Fused { parts: pending, .. } = self else { return };
        while let Some(mut part) = pending.pop() {
            if let Self::Fused { parts, .. } = &mut part.sym {
                pending.append(parts);
            }
        }
    }
}

/// It leaves out the parts of a fused op if one of them is fused itself.
impl fmt::Debug for Sym {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prim(spec) => f.debug_tuple("Prim").field(spec).finish(),
            Self::Fused { class, parts } if parts.iter().any(Op::is_fused) => {
                f.debug_struct("Fused").field("class", class).finish_non_exhaustive()
            }
            Self::Fused { class, parts } => {
                f.debug_struct("Fused").field("class", class).field("parts", parts).finish()
            }
            Self::View(view) => f.debug_tuple("View").field(view).finish(),
            Self::Quantize { group } => f.debug_struct("Quantize").field("group", group).finish(),
        }
    }
}
