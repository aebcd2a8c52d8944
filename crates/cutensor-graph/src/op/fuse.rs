//! Ops made of several.

use std::collections::HashSet;

use super::{Access, Dst, FusedClass, Op, Sym, distinct, result_names};
use crate::mistake::{Mistake, require};

/// Joins `parts` into one op, which runs as one kernel. Its result is the last part's; of the other
/// results, only `keeps` can be read afterwards. The passes make such ops themselves.
///
/// [`Graph::push`](crate::Graph::push) takes from two to [`Op::MAX_PARTS`] parts, if they can
/// share one loop nest. A part that is fused itself adds its own parts and keeps.
///
/// ```
/// use cutensor_graph::{DType, Fused, Graph, ReductionOp, Sym, TensorDescriptor, fuse};
///
/// let square = Sym::map(Fused::parse("y = x * x", &[("x", DType::F32)])?).op("squares", &["x"]);
/// let sum = Sym::reduce(ReductionOp::Sum, &[1], false).op("sums", &["squares"]);
/// let op = fuse(vec![square, sum], vec![]);
/// assert_eq!((op.kind(), op.writes()), ("Reduction", vec!["sums"]));
///
/// let mut graph = Graph::new();
/// graph.input("x", &TensorDescriptor::contiguous(&[4, 8], DType::F32)?)?;
/// graph.push(op)?;
/// assert!(graph.output("sums").is_ok() && graph.output("squares").is_err());
/// # Ok::<(), cutensor_graph::Error>(())
/// ```
pub fn fuse(parts: Vec<Op>, mut keeps: Vec<String>) -> Op {
    let mut inner_keeps = Vec::new();
    let unnest = |op: Op| match op.sym {
        Sym::Fused { parts, .. } => {
            inner_keeps.extend(op.keeps);
            parts
        }
        _ => vec![op],
    };
    let parts: Vec<Op> = parts.into_iter().flat_map(unnest).collect();
    let mut kept: HashSet<_> = keeps.iter().cloned().collect();
    keeps.extend(inner_keeps.into_iter().filter(|name| kept.insert(name.clone())));
    let operands = outer_operands(&parts).into_iter();
    let (ins, access) = operands.map(|(name, how)| (name.clone(), how.clone())).unzip();
    let (out, dst) =
        parts.last().map_or((String::new(), Dst::Own), |last| (last.out.clone(), last.dst.clone()));
    let covers = parts.iter().flat_map(|part| &part.covers).copied().collect();
    Op { sym: Sym::Fused { class: class(&parts), parts }, ins, access, out, dst, keeps, covers }
}

/// Checks what needs no tensors: that `op` is what [`fuse`] makes of a fit list of parts.
pub(crate) fn check_fused(op: &Op) -> Result<(), Mistake> {
    let Sym::Fused { class: own_class, parts } = &op.sym else { return Ok(()) };
    let (last, 2..=Op::MAX_PARTS) = (parts.last(), parts.len()) else {
        return Err(Mistake::PartCount { limit: Op::MAX_PARTS });
    };
    require(!parts.iter().any(Op::is_fused), "a part of a fused op is fused itself")?;
    require(
        *own_class == class(parts)
            && op.ins.len() == op.access.len()
            && op.operands().eq(outer_operands(parts))
            && last.is_some_and(|last| (&op.out, &op.dst) == (&last.out, &last.dst)),
        "its class, operands or destination are not those of its parts",
    )?;
    let mut keepable: HashSet<_> = parts.iter().flat_map(result_names).collect();
    require(
        op.keeps.iter().all(|name| Some(&**name) != op.result() && keepable.remove(name)),
        "`keeps` must name other results of its parts, once each",
    )
}

fn class(parts: &[Op]) -> FusedClass {
    match parts.iter().any(|part| part.sym.combines_elements()) {
        true => FusedClass::Reduction,
        false => FusedClass::Elementwise,
    }
}

/// The reads of tensors that no earlier part defines, once each.
fn outer_operands(parts: &[Op]) -> Vec<(&String, &Access)> {
    let (mut results, mut operands) = (HashSet::new(), Vec::new());
    for part in parts {
        operands.extend(part.operands().filter(|(name, _)| !results.contains(name)));
        results.extend(result_names(part));
    }
    distinct(operands.into_iter())
}
