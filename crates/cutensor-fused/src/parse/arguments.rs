//! Matches the arguments of a call, by position and by keyword, to a function's operands.

use super::functions::Function;
use super::typing::Value;
use crate::number::Number;

/// One argument as it was written.
pub(super) struct Argument<'t, 'b> {
    pub(super) keyword: Option<&'t str>,
    /// Nothing for `None`.
    pub(super) value: Option<Value<'b>>,
}

/// The keywords that name each operand. NumPy's other functions take theirs by position alone.
fn keywords(function: Function) -> &'static [&'static [&'static str]] {
    match function {
        Function::Clip => &[&["a"], &["min", "a_min"], &["max", "a_max"]],
        Function::Round => &[&["a"], &["decimals"]],
        _ => &[],
    }
}

/// The operands of a call of `function` under `name`. Those that it requires are present.
pub(super) fn operands<'b>(
    name: &str,
    function: Function,
    arguments: &[Argument<'_, 'b>],
) -> Result<Vec<Option<Value<'b>>>, String> {
    let (required, most) = function.arity().into_inner();
    let by_position = arguments.iter().take_while(|argument| argument.keyword.is_none()).count();
    let wrong_count = |found: usize| {
        let range = if required == most { String::new() } else { format!("{required} to ") };
        format!("`{name}` takes {range}{most} argument(s), but has {found}")
    };
    if by_position > most {
        return Err(wrong_count(by_position));
    }
    let mut given: Vec<_> = (0..most).map(|at| arguments[..by_position].get(at)).collect();
    for argument in &arguments[by_position..] {
        let keyword = argument.keyword.ok_or("an argument with no name follows one with a name")?;
        match keywords(function).iter().position(|names| names.contains(&keyword)) {
            Some(at) if given[at].is_some() => {
                return Err(format!("`{name}` is given `{keyword}` twice"));
            }
            Some(at) => given[at] = Some(argument),
            None if is_default(keyword, argument.value) => {}
            None => return Err(unknown_option(name, keyword)),
        }
    }
    if given[..required].iter().any(Option::is_none) {
        return Err(wrong_count(given.iter().flatten().count()));
    }
    let operands: Vec<_> = given.into_iter().map(|argument| argument?.value).collect();
    match operands[..required].iter().position(Option::is_none) {
        Some(at) => Err(format!("argument {} of `{name}` cannot be `None`", at + 1)),
        None => Ok(operands),
    }
}

/// Whether this is an option that all of NumPy's functions have, at its default.
fn is_default(keyword: &str, value: Option<Value<'_>>) -> bool {
    matches!(
        (keyword, value),
        ("out" | "dtype", None) | ("where", Some(Value::Literal(Number::Bool(true))))
    )
}

pub(super) fn unknown_option(name: &str, keyword: &str) -> String {
    let advice = match keyword {
        "out" => "; assign the result",
        "dtype" => "; convert the operands, as in `f32(x)`",
        "where" => "; write `where(condition, yes, no)`",
        _ => "",
    };
    format!("`{name}` does not take `{keyword}=`{advice}")
}
