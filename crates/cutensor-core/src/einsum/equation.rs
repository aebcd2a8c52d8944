//! The syntax of einsum equations.

/// What is wrong with an equation, alone or beside its operands.
#[derive(Debug, thiserror::Error)]
pub(super) enum Mistake {
    #[error("character {found:?} at position {position} is not allowed as a label; {hint}")]
    Character { found: char, position: usize, hint: &'static str },
    #[error("the '.' at position {position} is not part of an ellipsis, which is written '...'")]
    Dot { position: usize },
    #[error("the ellipsis at position {position} is the second in its term")]
    SecondEllipsis { position: usize },
    #[error("the arrow at position {position} is the second; an equation has at most one '->'")]
    SecondArrow { position: usize },
    #[error("the equation has {terms} input term(s), but there are {operands} operand(s)")]
    OperandCount { terms: usize, operands: usize },
    #[error("too {amount} labels for input {index}: it has {labels} label(s), but rank {} with extents {extents:?}", extents.len())]
    LabelCount { amount: &'static str, index: usize, labels: usize, extents: Vec<usize> },
    #[error("output label '{label}' is absent from the inputs")]
    UnknownOutput { label: char },
    #[error("output label '{label}' is repeated")]
    RepeatedOutput { label: char },
}

/// The labels of one tensor.
#[derive(Default)]
pub(super) struct Term {
    pub(super) labels: Vec<char>,
    /// How many labels come before the ellipsis, if there is one.
    pub(super) ellipsis: Option<usize>,
}

pub(super) struct Equation {
    pub(super) inputs: Vec<Term>,
    /// Absent if the equation has no arrow.
    pub(super) output: Option<Term>,
}

impl Equation {
    pub(super) fn parse(text: &str) -> Result<Self, Mistake> {
        let characters: Vec<char> = text.chars().collect();
        let mut arrows = (1..).zip(characters.windows(2)).filter(|(_, pair)| pair == &['-', '>']);
        if let Some((position, _)) = arrows.nth(1) {
            return Err(Mistake::SecondArrow { position });
        }
        let mut inputs = Vec::new();
        let mut term = Term::default();
        let mut in_output = false;
        let mut rest = characters.as_slice();
        loop {
            let position = characters.len() - rest.len() + 1;
            rest = match rest {
                [] => break,
                ['-', '>', rest @ ..] => {
                    inputs.push(std::mem::take(&mut term));
                    in_output = true;
                    rest
                }
                [',', rest @ ..] if !in_output => {
                    inputs.push(std::mem::take(&mut term));
                    rest
                }
                ['.', '.', '.', rest @ ..] | ['…', rest @ ..] => {
                    if term.ellipsis.replace(term.labels.len()).is_some() {
                        return Err(Mistake::SecondEllipsis { position });
                    }
                    rest
                }
                ['.', ..] => return Err(Mistake::Dot { position }),
                [space, rest @ ..] if space.is_whitespace() => rest,
                [label, rest @ ..] if label.is_alphabetic() => {
                    term.labels.push(*label);
                    rest
                }
                &[found, ..] => {
                    return Err(Mistake::Character { found, position, hint: hint(found) });
                }
            };
        }
        if in_output {
            return Ok(Self { inputs, output: Some(term) });
        }
        inputs.push(term);
        Ok(Self { inputs, output: None })
    }
}

fn hint(found: char) -> &'static str {
    match found {
        ',' => "the output is a single term",
        '-' | '>' | '=' | '→' | '⟶' | '⇒' | '–' | '—' | '−' => {
            "the arrow is written '->'"
        }
        ';' | '*' | '，' | '、' => "terms are separated by ','",
        '\'' | '"' | '`' | '‘' | '’' | '“' | '”' => "quotes are not part of the equation",
        _ => "labels are letters",
    }
}
