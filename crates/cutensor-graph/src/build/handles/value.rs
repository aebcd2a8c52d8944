//! The values of a graph that is being built, and their operators.

use std::{fmt, ops};

use cutensor::{DType, ReductionOp, TensorDescriptor};
use cutensor_fused::Expr;

use super::GraphBuilder;
use crate::check::tensors::{Entry, Role, TensorId};
use crate::mistake::require;
use crate::{Row, View};

/// A tensor in a [`GraphBuilder`]. Its methods are those of [`Graph`](crate::Graph), which says what they do.
///
/// It has `-x`, `!x`, and `+ - * / % & | ^ << >>` with another value or a number, which broadcast as in NumPy.
/// Every other function of an [`Expr`] is a [`map`](Self::map) away. A table is read when it is used, not when it was named.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) builder: &'a GraphBuilder,
    /// There is none after a mistake.
    pub(super) id: Option<TensorId>,
}

impl<'a> Value<'a> {
    /// The extents; none after a mistake.
    pub fn extents(self) -> Vec<usize> {
        self.descriptor().map_or(vec![], |tensor| tensor.extents().into())
    }

    /// The type and layout; none after a mistake.
    pub fn descriptor(self) -> Option<TensorDescriptor> {
        self.builder.descriptor(self.id)
    }

    /// Gives a result the name that listings, explanations and profiles show.
    pub fn named(self, name: &str) -> Self {
        let (mut own, has_name) = (String::new(), self.has_name());
        let value = self.builder.apply("", [self], |graph, _, [old]| {
            graph.tensors[graph.tensors.id(old)]
                .require(&[Role::Result], "a result, to be named,")?;
            require(!has_name, "a value that has a name, or is an output, cannot be named again")?;
            own = old.into();
            Ok(old.into())
        });
        self.builder.0.borrow_mut().names.insert(own, name.into());
        value
    }

    /// Has each run write this value to the output `name`.
    pub fn output(self, name: &str) {
        let is_result = |id| {
            self.builder
                .0
                .borrow()
                .graph
                .tensors
                .entries()
                .get(id)
                .is_some_and(|it: &Entry| it.role == Role::Result)
        };
        let is_free = self.id.is_some_and(is_result) && !self.has_name();
        let result =
            if is_free { self } else { self.map(|x| x.unary(cutensor::UnaryOp::Identity)) }
                .named(name);
        let mut state = self.builder.0.borrow_mut();
        let own = result.id.map(|id| state.graph.tensors[id].name.clone());
        state.outputs.extend(own);
    }

    /// Whether the caller has chosen its name.
    fn has_name(self) -> bool {
        let state = self.builder.0.borrow();
        let tensors = &state.graph.tensors;
        let entry = self.id.and_then(|id| Some((id, tensors.entries().get(id)?)));
        entry.is_some_and(|(id, it)| {
            state.names.contains_key(&it.name) || tensors.exported.contains(&id)
        })
    }

    /// An element-wise formula of this value alone.
    pub fn map(self, formula: impl FnOnce(Expr<'_>) -> Expr<'_>) -> Self {
        self.builder.map([self], |[x]| formula(x))
    }

    /// Converts to `dtype`.
    pub fn cast(self, dtype: DType) -> Self {
        match self.descriptor() {
            // A table may change, and a value that was cast may not.
            Some(tensor) if tensor.dtype() == dtype && !self.is_table() => self,
            _ => self.map(|x| x.cast(dtype)),
        }
    }

    /// See [`Graph::view`](crate::Graph::view).
    pub fn view(self, view: View) -> Self {
        self.builder.apply("view", [self], |graph, out, [x]| graph.view(out, x, view))
    }

    /// See [`View::Reshape`].
    pub fn reshape(self, extents: &[usize]) -> Self {
        self.view(View::Reshape(extents.into()))
    }

    /// See [`View::Permute`].
    pub fn permute(self, axes: &[usize]) -> Self {
        self.view(View::Permute(axes.into()))
    }

    /// See [`Graph::bound`](crate::Graph::bound).
    pub fn bound(self, axis: usize, length: Self) -> Self {
        self.builder.apply("live", [self, length], |graph, out, [x, length]| {
            graph.bound(out, x, axis, length)
        })
    }

    /// See [`Graph::reduce`](crate::Graph::reduce).
    pub fn reduce(self, reduction: ReductionOp, axes: &[usize]) -> Self {
        self.builder.apply(reduction.name(), [self], |graph, out, [x]| {
            graph.reduce(out, reduction, x, axes)
        })
    }

    /// See [`Graph::argmax`](crate::Graph::argmax).
    pub fn argmax(self, axis: usize) -> Self {
        self.builder.apply("argmax", [self], |graph, out, [x]| graph.argmax(out, x, axis))
    }

    /// See [`Graph::gather`](crate::Graph::gather).
    pub fn gather(self, axis: usize, positions: Self) -> Self {
        self.builder.apply("gather", [self, positions], |graph, out, [x, at]| {
            graph.gather(out, x, axis, at)
        })
    }

    /// See [`Graph::softmax`](crate::Graph::softmax).
    pub fn softmax(self) -> Self {
        self.builder.apply("softmax", [self], |graph, out, [x]| graph.softmax(out, x))
    }

    /// See [`Graph::rms_norm`](crate::Graph::rms_norm).
    pub fn rms_norm(self, weight: Self, epsilon: f64) -> Self {
        self.builder.apply("norm", [self, weight], |graph, out, [x, weight]| {
            graph.rms_norm(out, x, weight, epsilon)
        })
    }

    /// Copies `value` into this table, from the row of `axis` that the parameter `row` gives; see
    /// [`Graph::write_rows`](crate::Graph::write_rows).
    pub fn write_rows(self, axis: usize, row: Self, value: Self) {
        self.builder.apply("", [self, row, value], |graph, _, [table, row, value]| {
            graph.write_rows(table, axis, Row::parameter(row), value).map(|()| table.into())
        });
    }

    /// Writes to this table; see [`Graph::scatter`](crate::Graph::scatter).
    pub fn scatter(self, axis: usize, positions: Self, value: Self) {
        self.builder.apply("", [self, positions, value], |graph, _, [table, at, value]| {
            graph.scatter(table, axis, at, value).map(|()| table.into())
        });
    }

    fn is_table(self) -> bool {
        self.id.is_some_and(|id| self.builder.0.borrow().graph.tensors[id].role == Role::Table)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident for $($number:ty)* $(, left $($left:ty)*)?;)*) => {$(
        impl ops::$trait for Value<'_> {
            type Output = Self;

            fn $method(self, right: Self) -> Self {
                self.builder.apply(stringify!($method), [self, right], |graph, out, names| {
                    graph.map(out, names, |[x, y]| ops::$trait::$method(x, y))
                })
            }
        }

        $(impl ops::$trait<$number> for Value<'_> {
            type Output = Self;

            fn $method(self, right: $number) -> Self {
                self.map(|x| ops::$trait::$method(x, right))
            }
        })*

        $($(impl<'a> ops::$trait<Value<'a>> for $left {
            type Output = Value<'a>;

            fn $method(self, right: Value<'a>) -> Value<'a> {
                right.map(|x| ops::$trait::$method(self, x))
            }
        })*)?
    )*};
}

operators! {
    Add add for f64 i64, left f64 i64;
    Sub sub for f64 i64, left f64 i64;
    Mul mul for f64 i64, left f64 i64;
    Div div for f64 i64, left f64 i64;
    Rem rem for f64 i64, left f64 i64;
    BitAnd bitand for i64;
    BitOr bitor for i64;
    BitXor bitxor for i64;
    Shl shl for i64;
    Shr shr for i64;
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|x| -x)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.map(|x| !x)
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&self.descriptor()).finish()
    }
}
