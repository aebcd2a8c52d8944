//! Splits a program into Python's tokens.

use super::error::{Parsed, Span, complain};
use crate::Complex;
use crate::number::Number;

/// Longest first, so that `**=` is not read as `*`.
const SYMBOLS: [&str; 35] = [
    "**=", "//=", "<<=", ">>=", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "<", ">", "=", "(",
    ")", ",",
];
const KEYWORDS: [&str; 5] = ["and", "or", "not", "if", "else"];
const DASHES: [char; 5] = ['−', '–', '—', '‐', '‑'];
/// They may end a name, as in `σ²`, but not start one.
pub(super) const EXPONENTS: [char; 2] = ['²', '³'];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'t> {
    Name(&'t str),
    Number(Number),
    /// An operator, a keyword or punctuation.
    Symbol(&'t str),
    /// A `;`, or a line break outside parentheses.
    Separator,
    End,
}

#[derive(Clone)]
pub(super) struct Lexer<'t> {
    text: &'t str,
    position: usize,
    open_parentheses: usize,
}

impl<'t> Lexer<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self { text, position: 0, open_parentheses: 0 }
    }

    pub(super) fn next(&mut self) -> Parsed<(Token<'t>, Span)> {
        self.skip_blanks();
        let (start, rest) = (self.position, self.rest());
        let is_number = rest.strip_prefix('.').unwrap_or(rest).starts_with(is_digit);
        let (token, length) = match rest.chars().next() {
            None => (Token::End, 0),
            Some(';' | '\n' | '\r') => (Token::Separator, 1),
            Some(_) if is_number => {
                let spelling = number_at(rest);
                let Some(number) = number(spelling) else {
                    let hint = match rest[spelling.len()..].starts_with(DASHES) {
                        true if spelling.ends_with(['e', 'E']) => "write `-` in its exponent",
                        _ if spelling.ends_with(EXPONENTS) => "write `**` for a power",
                        _ => "write one as 2, 0.5, 1e-3 or 2j, and a product with `*`",
                    };
                    let span = start..start + spelling.len();
                    return complain(span, format!("this is not a number; {hint}"));
                };
                (Token::Number(number), spelling.len())
            }
            Some('.') => (Token::Symbol("."), 1),
            Some(first) if is_in_name(first) && !EXPONENTS.contains(&first) => {
                let name = rest.split(|next| !is_in_name(next)).next().unwrap_or(rest);
                let token = match name {
                    "True" | "False" => Token::Number(Number::Bool(name == "True")),
                    _ if KEYWORDS.contains(&name) => Token::Symbol(name),
                    _ => Token::Name(name),
                };
                (token, name.len())
            }
            Some(first) => match SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
                Some(symbol) if !rest.starts_with("&&") && !rest.starts_with("||") => {
                    (Token::Symbol(symbol), symbol.len())
                }
                _ => return complain(start..start + first.len_utf8(), unexpected(first)),
            },
        };
        match token {
            Token::Symbol("(") => self.open_parentheses += 1,
            Token::Symbol(")") => self.open_parentheses = self.open_parentheses.saturating_sub(1),
            _ => {}
        }
        self.position += length;
        Ok((token, start..self.position))
    }

    fn rest(&self) -> &'t str {
        &self.text[self.position..]
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = self.rest();
            self.position += match rest.chars().next() {
                Some('\n' | '\r') if self.open_parentheses == 0 => return,
                Some('#') => rest.find(['\n', '\r']).unwrap_or(rest.len()),
                Some('\\') if rest.starts_with("\\\r\n") => 3,
                Some('\\') if rest.starts_with("\\\n") => 2,
                Some(blank) if blank.is_whitespace() || blank == '\u{feff}' => blank.len_utf8(),
                _ => return,
            };
        }
    }
}

/// Whether `text` is one token that a program can use as a name.
pub(super) fn is_name(text: &str) -> bool {
    Lexer::new(text).next().is_ok_and(|(token, _)| token == Token::Name(text))
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The number at the start of `text`, with any letters stuck to it.
fn number_at(text: &str) -> &str {
    let is_decimal = radix(text).is_none();
    let mut previous = ' ';
    let is_past_end = |character: char| {
        let is_exponent_sign =
            is_decimal && matches!(previous, 'e' | 'E') && matches!(character, '+' | '-');
        previous = character;
        !(is_in_name(character) || character == '.' || is_exponent_sign)
    };
    &text[..text.find(is_past_end).unwrap_or(text.len())]
}

fn radix(text: &str) -> Option<u32> {
    match text.get(..2)? {
        "0x" | "0X" => Some(16),
        "0o" | "0O" => Some(8),
        "0b" | "0B" => Some(2),
        _ => None,
    }
}

fn number(spelling: &str) -> Option<Number> {
    let digits = spelling.replace('_', "");
    if let Some(radix) = radix(&digits) {
        return i128::from_str_radix(&digits[2..], radix).ok().map(Number::Integer);
    }
    if let Some(imaginary) = digits.strip_suffix(['j', 'J']) {
        return imaginary.parse().ok().map(|im| Number::Complex(Complex::new(0.0, im)));
    }
    digits.parse().map(Number::Integer).or(digits.parse().map(Number::Real)).ok()
}

fn unexpected(character: char) -> String {
    let hint = match character {
        _ if DASHES.contains(&character) => "; write `-`",
        _ if EXPONENTS.contains(&character) => "; write `**` for a power",
        '×' | '·' | '⋅' | '∗' => "; write `*`",
        '÷' | '∕' => "; write `/`",
        '≤' => "; write `<=`",
        '≥' => "; write `>=`",
        '≠' => "; write `!=`",
        '√' => "; write `sqrt(x)`",
        '∞' => "; write `inf`",
        '\'' | '"' | '‘' | '’' | '“' | '”' => {
            "; a program has no strings or quotes, so write `inf` or `float16` bare"
        }
        '\0' => "; the text may be UTF-16, so save it as UTF-8",
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' => "; delete this invisible character",
        '&' => "; write one `&`",
        '|' => "; write one `|`",
        '!' => "; write `~` for a negation",
        '?' => "; write `where(condition, yes, no)`",
        '@' => "; a matrix product is not element-wise, so use einsum",
        '[' | ']' => "; a program works on whole tensors, with no indexing",
        '\\' => "; separate assignments with `;` or a real line break",
        _ => "",
    };
    format!("unexpected {character:?}{hint}")
}
