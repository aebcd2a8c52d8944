//! Reads a program in one pass, adding steps as it goes.

mod expression;

use std::collections::HashMap;

use super::error::{Diagnostic, Parsed, Span, complain, suggestion, typo_of};
use super::functions::{CONSTANTS, Function, Infix, MODULES, Precedence, check_logical};
use super::lexer::{EXPONENTS, Lexer, Token};
use super::typing::{Typer, Value, real};
use crate::mistake::Mistake;
use crate::{DType, Fused, FusedBuilder, Primitive};

/// What a name stands for now.
pub(super) struct Binding<'b> {
    pub(super) value: Value<'b>,
    /// Where it was assigned; nowhere for an input.
    pub(super) assignment: Option<Span>,
    pub(super) is_read: bool,
}

pub(super) struct Parser<'t, 'b> {
    lexer: Lexer<'t>,
    token: Token<'t>,
    span: Span,
    typer: Typer<'b>,
    pub(super) names: HashMap<&'t str, Binding<'b>>,
    /// For each step, the text that gave rise to it.
    pub(super) step_spans: Vec<Span>,
}

impl<'t, 'b> Parser<'t, 'b> {
    pub(super) fn new(
        text: &'t str,
        builder: &'b FusedBuilder,
        names: HashMap<&'t str, Binding<'b>>,
    ) -> Self {
        let (lexer, typer) = (Lexer::new(text), Typer(builder));
        Self { lexer, token: Token::Separator, span: 0..0, typer, names, step_spans: vec![] }
    }

    pub(super) fn program(&mut self) -> Parsed<()> {
        loop {
            match self.token {
                Token::End => return Ok(()),
                Token::Separator => _ = self.advance()?,
                _ => self.assignment()?,
            }
        }
    }

    fn assignment(&mut self) -> Parsed<()> {
        const EXPECTED: &str = "expected an assignment, such as `y = a + b`";
        let Token::Name(name) = self.token else {
            return self.fail(EXPECTED);
        };
        let (_, target) = self.advance()?;
        let (symbol, place) = match self.token {
            Token::Symbol(symbol) if let Some(symbol) = symbol.strip_suffix('=') => {
                (symbol, self.span.clone())
            }
            _ => return self.fail(EXPECTED),
        };
        let update = Infix::named(symbol).filter(|infix| infix.precedence > Precedence::Comparison);
        if update.is_none() && !symbol.is_empty() {
            return complain(place, EXPECTED);
        }
        self.advance()?;
        let mut value = self.expression()?;
        if let Some(infix) = update {
            let old = self.variable(name, target.clone())?;
            value = self.operate(symbol, infix.function, &[old, value], place, false)?;
        }
        match self.token {
            Token::Separator | Token::End => {}
            Token::Symbol(")") => return self.fail("this `)` closes nothing"),
            Token::Symbol("=") => {
                return self
                    .fail("unexpected `=`; write `==` to compare, or `;` between assignments");
            }
            Token::Symbol(",") => {
                return self
                    .fail("unexpected `,`; write `;` between assignments, and `.` in a number");
            }
            _ => return self.fail("expected an operator, `;` or a new line"),
        }
        self.names.insert(name, Binding { value, assignment: Some(target), is_read: false });
        Ok(())
    }

    /// A name, and the module that came before it.
    fn qualified_name(&mut self) -> Parsed<(&'t str, Span, Option<&'t str>)> {
        let mut module = None;
        loop {
            let Token::Name(name) = self.token else {
                return self.fail("expected a name");
            };
            let (_, place) = self.advance()?;
            if !(MODULES.contains(&name) && !self.names.contains_key(name) && self.accept(".")?) {
                return Ok((name, place, module));
            }
            module = Some(name);
        }
    }

    fn astype(&mut self, value: Value<'b>) -> Parsed<Value<'b>> {
        let (_, opening) = self.advance()?;
        let (name, place, _) = self.qualified_name()?;
        let Some(cast @ Function::Primitive(Primitive::AsType(_))) = Function::named(name) else {
            let known = DType::ALL.iter().map(|dtype| dtype.name());
            return complain(place, format!("`{name}` is not a type{}", suggestion(name, known)));
        };
        self.close(opening)?;
        self.call(cast, &[value], place)
    }

    fn unknown_function(&self, name: &str) -> String {
        match name {
            _ if self.names.contains_key(name) => {
                format!("`{name}` is not a function; write `*` for a product")
            }
            "sum" | "mean" | "prod" | "dot" | "matmul" | "softmax" | "all" | "any" | "argmax"
            | "argmin" | "amax" | "amin" | "cumsum" | "std" | "var" => {
                format!("`{name}` is not element-wise")
            }
            "ln" => "unknown function `ln`; did you mean `log`?".into(),
            // SciPy's exponential integral is a function of its own, not a misspelt `expm1`.
            "exp1" => "unknown function `exp1`".into(),
            _ => format!("unknown function `{name}`{}", typo_of(name, Function::names())),
        }
    }

    fn variable(&mut self, name: &str, place: Span) -> Parsed<Value<'b>> {
        match self.names.get_mut(name) {
            Some(binding) => {
                binding.is_read = true;
                Ok(binding.value)
            }
            None => self.constant(name, place),
        }
    }

    fn constant(&self, name: &str, place: Span) -> Parsed<Value<'b>> {
        if let Some(&(_, value)) = CONSTANTS.iter().find(|&&(known, _)| known == name) {
            return Ok(real(value));
        }
        let hint = match Function::named(name) {
            Some(_) => format!("; to call the function, write `{name}(…)`"),
            None if name == "None" => {
                return complain(
                    place,
                    "`None` can only be a whole argument, as in `clip(x, 0, None)`",
                );
            }
            None if name.contains(EXPONENTS) => "; write `**` for a power".into(),
            None if name == "π" => "; did you mean `pi`?".into(),
            None => suggestion(
                name,
                self.names.keys().copied().chain(CONSTANTS.map(|(known, _)| known)),
            ),
        };
        complain(place, format!("`{name}` is not an input and has not been assigned{hint}"))
    }

    fn operate(
        &mut self,
        symbol: &str,
        function: Function,
        operands: &[Value<'b>],
        place: Span,
        in_comparison: bool,
    ) -> Parsed<Value<'b>> {
        check_logical(symbol, operands, in_comparison)
            .or_else(|message| complain(place.clone(), message))?;
        self.call(function, operands, place)
    }

    /// Adds the steps of a function, and blames `place` for whatever is wrong with them.
    pub(super) fn call(
        &mut self,
        function: Function,
        operands: &[Value<'b>],
        place: Span,
    ) -> Parsed<Value<'b>> {
        self.call_as(None, function, &Vec::from_iter(operands.iter().copied().map(Some)), place)
    }

    /// The same for a function that was called by `name`, and may have absent operands.
    fn call_as(
        &mut self,
        name: Option<&str>,
        function: Function,
        operands: &[Option<Value<'b>>],
        place: Span,
    ) -> Parsed<Value<'b>> {
        let value = function
            .apply(self.typer, operands)
            .map_err(|message| Diagnostic::new(place.clone(), message))?;
        let (count, limit) = (self.typer.0.step_count(), Fused::MAX_STEPS);
        let message = match self.typer.0.first_mistake() {
            Some(Mistake::Step { primitive, misuse, .. }) => {
                format!("`{}` {misuse}", name.unwrap_or(primitive.name()))
            }
            Some(Mistake::Unrepresentable { value, dtype, .. }) => {
                format!("{value} is not a value of {dtype}")
            }
            Some(other) => other.to_string(),
            None if count > limit => format!("the program has more than {limit} steps"),
            None => {
                self.step_spans.resize(count, place);
                return Ok(value);
            }
        };
        complain(place, message)
    }

    fn close(&mut self, opening: Span) -> Parsed<()> {
        match self.token {
            Token::Symbol(")") => self.advance().map(drop),
            Token::End | Token::Separator => complain(opening, "this `(` is never closed"),
            Token::Symbol("=") => self.fail("unexpected `=`; write `==` to compare"),
            _ => self.fail("expected an operator or `)`"),
        }
    }

    /// The token after the current one, if it is one.
    fn peek(&self) -> Option<Token<'t>> {
        self.lexer.clone().next().ok().map(|(token, _)| token)
    }

    fn accept(&mut self, symbol: &str) -> Parsed<bool> {
        let is_next = self.token == Token::Symbol(symbol);
        if is_next {
            self.advance()?;
        }
        Ok(is_next)
    }

    /// Moves on, and returns the token that was current.
    fn advance(&mut self) -> Parsed<(Token<'t>, Span)> {
        let (token, span) = self.lexer.next()?;
        Ok((std::mem::replace(&mut self.token, token), std::mem::replace(&mut self.span, span)))
    }

    fn fail<T>(&self, message: impl Into<String>) -> Parsed<T> {
        complain(self.span.clone(), message)
    }
}
