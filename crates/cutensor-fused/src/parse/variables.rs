//! Programs whose inputs are a Python caller's variables.

use std::collections::HashSet;

use super::ParsedProgram;
use super::functions::{CONSTANTS, MODULES};
use super::lexer::{Lexer, Token};
use super::typing::{Value, integer};
use crate::Expr;

/// How an input takes part in promotion.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Typing {
    /// It has its own type.
    Tensor,
    /// It takes the type of what it meets, as a Python float does in NumPy.
    Weak,
    /// It stands for this literal, and is not read. Whether an integer fits depends on its value.
    Literal(i128),
}

impl Typing {
    pub(super) fn value(self, input: Expr<'_>) -> Value<'_> {
        match self {
            Self::Tensor => Value::Typed(input),
            Self::Weak => Value::Weak(input),
            Self::Literal(value) => integer(value),
        }
    }
}

impl ParsedProgram {
    /// The names that `text` reads before it assigns them, in order, each with whether it is a
    /// constant such as `pi` unless an input has that name. Mistakes are left for the parser.
    #[doc(hidden)]
    pub fn free_names(text: &str) -> Vec<(&str, bool)> {
        let mut lexer = Lexer::new(text);
        let mut tokens = vec![Token::Separator; 2];
        tokens.extend(std::iter::from_fn(|| {
            lexer.next().ok().map(|(token, _)| token).filter(|&token| token != Token::End)
        }));
        tokens.push(Token::End);
        let (mut names, mut known, mut target) = (Vec::new(), HashSet::new(), None);
        for window in tokens.windows(4) {
            use Token::{Name, Separator, Symbol};
            match *window {
                [_, _, Separator, _] => known.extend(target.take()),
                [_, Separator, Name(name), Symbol("=")] => target = Some(name),
                // Functions, and the names of their arguments.
                [_, _, Name(_), Symbol("(" | "=")] | [_, _, Name("None"), _] => {}
                [_, Symbol("."), ..] | [Name("astype"), Symbol("("), ..] => {}
                [_, _, Name(name), Symbol(".")] if MODULES.contains(&name) => {}
                [_, _, Name(name), _] if known.insert(name) => {
                    names.push((name, CONSTANTS.iter().any(|&(constant, _)| constant == name)));
                }
                _ => {}
            }
        }
        names
    }
}
