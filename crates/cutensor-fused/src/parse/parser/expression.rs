//! Expressions, read with an explicit stack so that no nesting can overflow the thread's.

use super::Parser;
use crate::number::Number;
use crate::parse::ParsedProgram;
use crate::parse::arguments::{Argument, operands, unknown_option};
use crate::parse::error::{Parsed, Span, complain};
use crate::parse::functions::{Function, Infix, Precedence};
use crate::parse::lexer::Token;
use crate::parse::typing::Value;
use crate::{BinaryOp, DType, Primitive, UnaryOp};

/// A construct that is waiting for its next operand.
enum Pending<'t, 'b> {
    /// A prefix operator, or an infix one with its left operand.
    Operator {
        symbol: &'t str,
        function: Function,
        left: Option<Value<'b>>,
        right: Precedence,
    },
    /// A link of a chain such as `a < b < c`, which is `(a < b) & (b < c)`.
    Comparison {
        function: Function,
        left: Value<'b>,
        earlier: Option<Value<'b>>,
    },
    /// `yes if`.
    Condition {
        yes: Value<'b>,
    },
    /// `yes if condition else`.
    Otherwise {
        yes: Value<'b>,
        condition: Value<'b>,
    },
    Parenthesis,
    Call(Call<'t, 'b>),
}

struct Call<'t, 'b> {
    name: &'t str,
    /// The module, such as `np`, that came before the name.
    module: Option<&'t str>,
    function: Function,
    opening: Span,
    arguments: Vec<Argument<'t, 'b>>,
    /// The name of the argument that is being read.
    keyword: Option<&'t str>,
}

impl Pending<'_, '_> {
    /// The loosest operator that the operand may have outside parentheses.
    fn loosest(&self) -> Precedence {
        match *self {
            Self::Operator { right, .. } => right,
            Self::Comparison { .. } => Precedence::BitOr,
            Self::Condition { .. } => Precedence::Or,
            Self::Otherwise { .. } | Self::Parenthesis | Self::Call(_) => Precedence::Conditional,
        }
    }
}

/// Whether `outer`, innermost first, ends in a comparison with no parenthesis after it.
fn is_in_comparison<'p, 't: 'p, 'b: 'p>(
    mut outer: impl Iterator<Item = &'p Pending<'t, 'b>>,
) -> bool {
    let enclosing = outer.find(|pending| !matches!(pending, Pending::Operator { .. }));
    matches!(enclosing, Some(Pending::Comparison { .. }))
}

/// What a few tokens amount to.
enum Progress<'t, 'b> {
    Complete(Value<'b>),
    /// A construct, and the place that is blamed for its mistakes.
    Waiting(Pending<'t, 'b>, Span),
}

use Progress::{Complete, Waiting};

impl<'t, 'b> Parser<'t, 'b> {
    pub(super) fn expression(&mut self) -> Parsed<Value<'b>> {
        let mut stack: Vec<(Pending<'t, 'b>, Span)> = Vec::new();
        let mut progress = self.start(Precedence::Conditional)?;
        loop {
            progress = match progress {
                Waiting(_, place) if stack.len() == ParsedProgram::MAX_NESTING => {
                    return complain(
                        place,
                        format!("this is nested more than {} deep", stack.len()),
                    );
                }
                Waiting(pending, place) => {
                    let loosest = pending.loosest();
                    stack.push((pending, place));
                    self.start(loosest)?
                }
                Complete(value) => {
                    let loosest = stack.last().map(|(pending, _)| pending.loosest());
                    match self.extend(value, loosest.unwrap_or(Precedence::Conditional))? {
                        Some(progress) => progress,
                        None => match stack.pop() {
                            Some((pending, place)) => {
                                let outer = stack.iter().rev().map(|(outer, _)| outer);
                                self.resume(pending, place, value, is_in_comparison(outer))?
                            }
                            None => return Ok(value),
                        },
                    }
                }
            };
        }
    }

    /// Reads the beginning of an operand.
    fn start(&mut self, loosest: Precedence) -> Parsed<Progress<'t, 'b>> {
        let prefix = |symbol, operator, right| {
            let function = Function::Primitive(Primitive::Unary(operator));
            Pending::Operator { symbol, function, left: None, right }
        };
        let pending = match self.token {
            Token::Symbol("-") => prefix("-", UnaryOp::Negate, Precedence::Sign),
            Token::Symbol("+") => prefix("+", UnaryOp::Identity, Precedence::Sign),
            Token::Symbol("~") => Pending::Operator {
                symbol: "~",
                function: Function::Invert,
                left: None,
                right: Precedence::Sign,
            },
            Token::Symbol("not") if loosest <= Precedence::Not => {
                prefix("not", UnaryOp::Not, Precedence::Not)
            }
            Token::Symbol("(") => Pending::Parenthesis,
            Token::Number(number) => {
                return self.advance().map(|_| Complete(Value::Literal(number)));
            }
            Token::Name(_) => {
                return match self.qualified_name()? {
                    (name, place, module) if self.token == Token::Symbol("(") => {
                        self.open_call(name, module, place, None)
                    }
                    (name, place, None) => self.variable(name, place).map(Complete),
                    (name, place, Some(_)) => self.constant(name, place).map(Complete),
                };
            }
            _ => return self.fail("expected a name, a number or `(`"),
        };
        self.wait(pending)
    }

    /// Reads an operator that takes `left` as its left operand, if one that binds so tightly follows.
    fn extend(&mut self, left: Value<'b>, loosest: Precedence) -> Parsed<Option<Progress<'t, 'b>>> {
        let Token::Symbol(symbol) = self.token else {
            return Ok(None);
        };
        let pending = match Infix::named(symbol) {
            Some(Infix { precedence, .. }) if precedence < loosest => return Ok(None),
            Some(Infix { function, precedence: Precedence::Comparison, .. }) => {
                Pending::Comparison { function, left, earlier: None }
            }
            Some(Infix { function, right, .. }) => {
                Pending::Operator { symbol, function, left: Some(left), right }
            }
            None if symbol == "if" && loosest == Precedence::Conditional => {
                Pending::Condition { yes: left }
            }
            None if symbol == "." => return self.method(left).map(Some),
            None => return Ok(None),
        };
        self.wait(pending).map(Some)
    }

    /// Gives `pending` the operand that it was waiting for.
    fn resume(
        &mut self,
        pending: Pending<'t, 'b>,
        place: Span,
        operand: Value<'b>,
        in_comparison: bool,
    ) -> Parsed<Progress<'t, 'b>> {
        match pending {
            Pending::Operator { symbol, function, left, .. } => {
                let operands: Vec<_> = left.into_iter().chain([operand]).collect();
                self.operate(symbol, function, &operands, place, in_comparison).map(Complete)
            }
            Pending::Comparison { function, left, earlier } => {
                let mut holds = self.call(function, &[left, operand], place.clone())?;
                if let Some(earlier) = earlier {
                    let both = Function::Primitive(Primitive::Binary(BinaryOp::And));
                    holds = self.call(both, &[earlier, holds], place)?;
                }
                if let Token::Symbol(symbol) = self.token
                    && let Some(Infix { function, precedence, .. }) = Infix::named(symbol)
                    && precedence == Precedence::Comparison
                {
                    let earlier = Some(holds);
                    return self.wait(Pending::Comparison { function, left: operand, earlier });
                }
                Ok(Complete(holds))
            }
            Pending::Condition { yes } if self.accept("else")? => {
                Ok(Waiting(Pending::Otherwise { yes, condition: operand }, place))
            }
            Pending::Condition { .. } => self.fail("expected `else`"),
            Pending::Otherwise { yes, condition } => {
                let select = Function::Primitive(Primitive::Select);
                self.call(select, &[condition, yes, operand], place).map(Complete)
            }
            Pending::Parenthesis => self.close(place).map(|()| Complete(operand)),
            Pending::Call(mut call) => {
                call.arguments
                    .push(Argument { keyword: call.keyword.take(), value: Some(operand) });
                match self.accept(",")? {
                    true => self.next_argument(call, place),
                    false => self.close_call(call, place),
                }
            }
        }
    }

    /// Takes the current token as the place of `pending`.
    fn wait(&mut self, pending: Pending<'t, 'b>) -> Parsed<Progress<'t, 'b>> {
        self.advance().map(|(_, place)| Waiting(pending, place))
    }

    /// `x.f(y)` is `f(x, y)`, and `x.astype(t)` is `t(x)`.
    fn method(&mut self, receiver: Value<'b>) -> Parsed<Progress<'t, 'b>> {
        self.advance()?;
        let (name, place, _) = self.qualified_name()?;
        match name {
            "real" | "imag" if self.token != Token::Symbol("(") => {
                let part = if name == "real" { UnaryOp::Real } else { UnaryOp::Imag };
                let function = Function::Primitive(Primitive::Unary(part));
                self.call(function, &[receiver], place).map(Complete)
            }
            _ if self.token != Token::Symbol("(") => complain(
                place,
                format!("there is no attribute `{name}` in an element-wise program"),
            ),
            "astype" => self.astype(receiver).map(Complete),
            // As methods these reduce along an axis.
            "min" | "max" => {
                complain(place, format!("`.{name}` is not element-wise; write `{name}imum(x, y)`"))
            }
            // In PyTorch and pandas the receiver is a branch, not the condition.
            "where" if receiver.dtype() != DType::Bool => {
                complain(place, "`.where` is ambiguous; write `where(condition, yes, no)`")
            }
            _ => self.open_call(name, None, place, Some(receiver)),
        }
    }

    fn open_call(
        &mut self,
        name: &'t str,
        module: Option<&'t str>,
        place: Span,
        receiver: Option<Value<'b>>,
    ) -> Parsed<Progress<'t, 'b>> {
        let Some(function) = Function::named(name) else {
            return complain(place, self.unknown_function(name));
        };
        let (_, opening) = self.advance()?;
        let receiver = receiver.map(|value| Argument { keyword: None, value: Some(value) });
        let arguments = Vec::from_iter(receiver);
        self.next_argument(
            Call { name, module, function, opening, arguments, keyword: None },
            place,
        )
    }

    /// Reads up to the next argument that is an expression, or to the end of the call.
    fn next_argument(&mut self, mut call: Call<'t, 'b>, place: Span) -> Parsed<Progress<'t, 'b>> {
        loop {
            match (self.token, call.keyword) {
                (Token::Symbol(")") | Token::End, None) => return self.close_call(call, place),
                (Token::Name(keyword), None) if self.peek() == Some(Token::Symbol("=")) => {
                    call.keyword = Some(keyword);
                    self.advance()?;
                    self.advance()?;
                }
                (Token::Name("None"), keyword)
                    if !self.names.contains_key("None")
                        && matches!(self.peek(), Some(Token::Symbol("," | ")"))) =>
                {
                    call.arguments.push(Argument { keyword, value: None });
                    call.keyword = None;
                    self.advance()?;
                    self.accept(",")?;
                }
                // The values of these are types and strings, which are no expressions.
                (_, Some(keyword @ ("dtype" | "casting" | "order"))) => {
                    return complain(place, unknown_option(call.name, keyword));
                }
                _ => return Ok(Waiting(Pending::Call(call), place)),
            }
        }
    }

    fn close_call(&mut self, call: Call<'t, 'b>, place: Span) -> Parsed<Progress<'t, 'b>> {
        let Call { name, module, function, opening, arguments, .. } = call;
        self.close(opening)?;
        let has_axis = match &arguments[..] {
            [_] | [_, Argument { keyword: Some("axis"), .. }, ..] => true,
            // NumPy's second argument is an axis.
            [_, Argument { value: Some(Value::Literal(Number::Integer(_))), .. }] => {
                module.is_some()
            }
            _ => false,
        };
        if has_axis && matches!(name, "min" | "max") {
            let message = format!("this `{name}` is not element-wise; write `{name}imum(x, y)`");
            return complain(place, message);
        }
        let operands =
            operands(name, function, &arguments).or_else(|why| complain(place.clone(), why))?;
        let has_float = operands.iter().flatten().any(|operand| operand.dtype().is_float());
        if (module, name) == (Some("math"), "remainder") && has_float {
            return complain(place, "`math.remainder` rounds to nearest, which is not supported");
        }
        self.call_as(Some(name), function, &operands, place).map(Complete)
    }
}
