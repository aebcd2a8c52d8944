//! Mistakes in a program, shown at their place in its text.

use std::ops::Range;

use crate::{Error, ErrorKind};

/// A range of bytes of the text.
pub(super) type Span = Range<usize>;

pub(super) type Parsed<T> = Result<T, Diagnostic>;

/// How many characters of a long line are shown on each side of a mistake's start.
const CONTEXT: usize = 60;

#[derive(Debug)]
pub(super) struct Diagnostic {
    span: Span,
    message: String,
}

pub(super) fn complain<T>(span: Span, message: impl Into<String>) -> Parsed<T> {
    Err(Diagnostic::new(span, message))
}

impl Diagnostic {
    pub(super) fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into() }
    }

    /// The message, then the line with a mark under the mistake.
    pub(super) fn locate(self, text: &str) -> Error {
        let Self { span, message } = self;
        let (before, after) = text.split_at(span.start);
        let line = 1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count();
        let before = before.rsplit(['\n', '\r', '\u{feff}']).next().unwrap_or_default();
        let after = after.split(['\n', '\r']).next().unwrap_or_default();
        let column = before.chars().count();

        let visible = |character: char| if character.is_control() { ' ' } else { character };
        let mut lead = String::from(if column > CONTEXT { "…" } else { "" });
        lead.extend(before.chars().skip(column.saturating_sub(CONTEXT)).map(visible));
        let mut rest: String = after.chars().take(CONTEXT).map(visible).collect();
        let width = text[span].chars().count().min(rest.chars().count()).max(1);
        rest.extend(after.chars().nth(CONTEXT).map(|_| '…'));
        let marks = " ".repeat(lead.chars().count()) + &"^".repeat(width);
        let place = format!("line {line}, column {}", column + 1);
        Error::new(ErrorKind::Invalid, format!("{place}: {message}\n  {lead}{rest}\n  {marks}"))
    }
}

/// As [`suggestion`], for the names of functions. Those of different ones are often a letter apart,
/// as `erf` and `erfc` are, so only typing errors count: a wrong case, two letters swapped, one
/// doubled, or one left out in the middle.
pub(super) fn typo_of<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let lowercase = name.to_lowercase();
    let typed = lowercase.as_bytes();
    let is_typo = |meant: &&str| {
        let meant = meant.as_bytes();
        let same = typed.iter().zip(meant).take_while(|(a, b)| a == b).count();
        match (&typed[same..], &meant[same..]) {
            ([], []) => true,
            ([a, b, rest @ ..], [c, d, own @ ..]) if (a, b, rest) == (d, c, own) => true,
            ([extra, rest @ ..], own) if rest == own => typed[..same].last() == Some(extra),
            (rest, [_, own @ ..]) => rest == own && same > 0 && !own.is_empty(),
            _ => false,
        }
    };
    let meant = known.into_iter().find(is_typo);
    meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}

/// `; did you mean …?` with the nearest of `known`, if its edit distance is small.
pub(super) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    // The distance costs the product of the lengths.
    const LONGEST: usize = 64;
    let lowercase = name.to_lowercase();
    let rate = |other: &'a str| {
        let distance = strsim::osa_distance(&lowercase, &other.to_lowercase());
        let shared = name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
        (distance, name.len().abs_diff(other.len()), std::cmp::Reverse(shared), other)
    };
    let length = name.chars().count();
    let nearest =
        known.into_iter().filter(|other| name.len().max(other.len()) <= LONGEST).map(rate).min();
    match nearest {
        Some((distance, .., other)) if distance <= (length + 1) / 3 => {
            format!("; did you mean `{other}`?")
        }
        _ => String::new(),
    }
}
