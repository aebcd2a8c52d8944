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

/// opt_einsum and cotengra spell labels after the first 52 as consecutive characters from this one.
const FIRST_GENERATED: char = 'À';

/// The first of those labels that is no letter, and the last before one that is a space. No person
/// types both, so in an equation that has them nothing outside ASCII is syntax.
const MARKS_OF_A_GENERATOR: [char; 2] = ['×', '\u{167f}'];

/// The labels of one tensor.
#[derive(Default)]
pub(super) struct Subscripts {
    pub(super) labels: Vec<char>,
    /// How many labels come before the ellipsis, if there is one.
    pub(super) ellipsis: Option<usize>,
}

pub(super) struct Equation {
    pub(super) inputs: Vec<Subscripts>,
    /// Absent if the equation has no arrow.
    pub(super) output: Option<Subscripts>,
}

impl Equation {
    pub(super) fn parse(text: &str) -> Result<Self, Mistake> {
        let characters: Vec<char> = text.chars().collect();
        let mut arrows = (1..).zip(characters.windows(2)).filter(|(_, pair)| pair == &['-', '>']);
        if let Some((position, _)) = arrows.nth(1) {
            return Err(Mistake::SecondArrow { position });
        }
        let is_generated = MARKS_OF_A_GENERATOR.iter().all(|mark| characters.contains(mark));
        let is_label = |it: char| {
            it.is_alphabetic() || it >= FIRST_GENERATED && (is_generated || hint(it).is_none())
        };
        let mut inputs = Vec::new();
        let mut term = Subscripts::default();
        let mut in_output = false;
        let mut rest = characters.as_slice();
        loop {
            let position = characters.len() - rest.len() + 1;
            rest = match rest {
                [] => break,
                &[label, ref rest @ ..] if is_label(label) => {
                    term.labels.push(label);
                    rest
                }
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
                &[found, ..] => {
                    let hint = hint(found).unwrap_or(LETTERS);
                    return Err(Mistake::Character { found, position, hint });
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

const LETTERS: &str = "labels are letters";

/// What to say of a character that is syntax, or stands for it in pasted text.
fn hint(found: char) -> Option<&'static str> {
    Some(match found {
        ',' => "the output is a single term",
        '-' | '>' | '=' | '→' | '⟶' | '⇒' | '–' | '—' | '−' => {
            "the arrow is written '->'"
        }
        ';' | '*' | '，' | '、' => "terms are separated by ','",
        '\'' | '"' | '`' | '‘' | '’' | '“' | '”' => "quotes are not part of the equation",
        // Typographic punctuation, and what cannot be seen.
        '\u{2000}'..='\u{206f}' | '\u{feff}' => LETTERS,
        _ if found.is_whitespace() => LETTERS,
        _ => return None,
    })
}
