//! Graphs written as Python assignments.

mod arguments;
mod error;
mod functions;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;
mod typing;
mod variables;

use std::collections::HashMap;

use self::error::{Diagnostic, Span, suggestion};
use self::functions::Function;
use self::parser::{Binding, Parser};
use self::typing::{Typer, Value};
pub use self::variables::Typing;
use crate::graph::check_limits;
use crate::mistake::Mistake;
use crate::{
    DType, Error, ErrorKind, Fused, FusedBuilder, FusedOperation, Primitive, Result,
    TensorDescriptor,
};

impl Fused {
    /// Reads assignments in Python's syntax, with NumPy's functions and its promotion of types.
    ///
    /// The graph's inputs are `inputs`, in order. Its outputs are the assigned names that nothing
    /// reads, in order of assignment; [`ParsedProgram`] gives their names or chooses others. A
    /// literal takes the type of the other operand.
    ///
    /// ```
    /// use cutensor_fused::{DType, Fused};
    ///
    /// let inputs = [("x", DType::F16), ("mask", DType::Bool)];
    /// let graph = Fused::parse("half = 0.5 * x; y = where(mask, half, -inf)", &inputs)?;
    /// assert_eq!(graph.dtypes(), [DType::F16]);
    ///
    /// let error = Fused::parse("y = tahn(x)", &inputs).unwrap_err();
    /// let message = "line 1, column 5: unknown function `tahn`; did you mean `tanh`?
    ///   y = tahn(x)
    ///       ^^^^";
    /// assert_eq!(error.to_string(), message);
    /// # Ok::<(), cutensor_fused::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`ParsedProgram::new`].
    pub fn parse(text: &str, inputs: &[(&str, DType)]) -> Result<Self> {
        ParsedProgram::new(text, inputs, &[]).map(|program| program.graph)
    }
}

/// A graph with the text that it was read from and the names of its outputs.
///
/// ```
/// use cutensor_fused::{DType, ParsedProgram};
///
/// let inputs = ["p", "m", "g"].map(|name| (name, DType::F32));
/// let text = "m = 0.9 * m + g; p -= 0.01 * m";
/// assert_eq!(ParsedProgram::new(text, &inputs, &[])?.output_names(), ["p"]);
/// assert_eq!(ParsedProgram::new(text, &inputs, &["p", "m"])?.graph().dtypes().len(), 2);
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ParsedProgram {
    graph: Fused,
    output_names: Vec<String>,
    text: String,
    step_spans: Vec<Span>,
}

impl ParsedProgram {
    /// How deep parentheses, calls and operands of operators may be nested. The limit may rise.
    pub const MAX_NESTING: usize = 10_000;

    /// As [`Fused::parse`], with the last values of the names `outputs` as the outputs. If there
    /// are none, the outputs are the assigned names that nothing reads.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid), showing the place in the text, for a mistake of syntax, an
    /// unknown name, an operation that its types lack, or nesting beyond
    /// [`MAX_NESTING`](Self::MAX_NESTING) or more steps than [`Fused::MAX_STEPS`]. Also if an input's
    /// name is repeated or is not a name, an output's is unknown, or there are more of either than
    /// [`Fused::MAX_TENSORS`].
    pub fn new(text: &str, inputs: &[(&str, DType)], outputs: &[&str]) -> Result<Self> {
        Self::with_typings(text, inputs, &[], outputs)
    }

    /// As [`new`](Self::new), with a typing for each of the first inputs.
    #[doc(hidden)]
    pub fn with_typings(
        text: &str,
        inputs: &[(&str, DType)],
        typings: &[Typing],
        outputs: &[&str],
    ) -> Result<Self> {
        check_limits(0, inputs.len(), outputs.len())?;
        let builder = FusedBuilder::new();
        let mut parser = Parser::new(text, &builder, declare(&builder, inputs, typings)?);
        parser.program().map_err(|diagnostic| diagnostic.locate(text))?;

        let mut names = outputs.to_vec();
        if names.is_empty() {
            let is_result =
                |binding: &Binding<'_>| binding.assignment.is_some() && !binding.is_read;
            names.extend(
                parser.names.iter().filter(|(_, binding)| is_result(binding)).map(|(name, _)| name),
            );
            names.sort_by_key(|name| parser.names[name].assignment.as_ref().map(|span| span.start));
        }
        if parser.names.values().all(|binding| binding.assignment.is_none()) {
            return Err(invalid(
                "the program has no assignment; write one such as `y = a + b`".into(),
            ));
        }
        let mut results = Vec::with_capacity(names.len());
        for name in &names {
            let Some(&Binding { value, ref assignment, .. }) = parser.names.get(name) else {
                let hint = suggestion(name, parser.names.keys().copied());
                return Err(invalid(format!(
                    "the output `{name}` is not assigned by the program{hint}"
                )));
            };
            let settle = Function::Primitive(Primitive::AsType(value.dtype()));
            let place = assignment.clone().unwrap_or_default();
            let value = match value {
                Value::Literal(_) => parser
                    .call(settle, &[value], place)
                    .map_err(|diagnostic| diagnostic.locate(text))?,
                _ => value,
            };
            results.push(Typer(&builder).convert(value, value.dtype()));
        }
        Ok(Self {
            graph: builder.finish(results)?,
            output_names: names.into_iter().map(String::from).collect(),
            text: text.into(),
            step_spans: parser.step_spans,
        })
    }

    /// The graph. It holds none of the program's names.
    pub fn graph(&self) -> &Fused {
        &self.graph
    }

    /// The name of each output.
    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// As [`Fused::bind`].
    ///
    /// # Errors
    /// As [`Fused::bind`]. Extents that do not broadcast are shown at their place in the text.
    pub fn bind(&self, inputs: &[TensorDescriptor]) -> Result<FusedOperation> {
        match self.graph.checked_extents(inputs) {
            Ok(extents) => self.graph.bind_packed(inputs, &extents),
            Err(Mistake::Broadcast { step, left, right, .. }) => {
                let message = format!("cannot broadcast extents {left:?} with {right:?}");
                Err(Diagnostic::new(self.step_spans[step].clone(), message).locate(&self.text))
            }
            Err(other) => Err(other.into()),
        }
    }
}

fn declare<'t, 'b>(
    builder: &'b FusedBuilder,
    inputs: &[(&'t str, DType)],
    typings: &[Typing],
) -> Result<HashMap<&'t str, Binding<'b>>> {
    let mut names = HashMap::new();
    for (index, &(name, dtype)) in inputs.iter().enumerate() {
        if !lexer::is_name(name) {
            return Err(invalid(format!(
                "{name:?} cannot name an input; use letters, digits and `_`, starting with no digit"
            )));
        }
        let value = typings.get(index).unwrap_or(&Typing::Tensor).value(builder.input(dtype));
        if names.insert(name, Binding { value, assignment: None, is_read: false }).is_some() {
            return Err(invalid(format!("two inputs are named `{name}`")));
        }
    }
    Ok(names)
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
