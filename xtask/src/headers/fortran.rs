//! The Fortran module. It is installed as source, since each compiler has its own `.mod` format.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::{BANNER, Declaration, Form, Type};

/// Keeps a line within the 132 columns of free form.
const PARAMETERS_PER_LINE: usize = 8;

/// Fortran has no aliases, so each is replaced by what it names.
type Aliases<'a> = HashMap<&'a str, &'a Type>;

pub fn module(declarations: &[&Declaration]) -> Result<String> {
    let (mut aliases, mut constants, mut procedures) =
        (Aliases::new(), String::new(), String::new());
    for Declaration { name, form, .. } in declarations {
        match form {
            Form::Alias(target) => drop(aliases.insert(name, target)),
            Form::Constant(value) => {
                constants += &format!("    integer(c_int), parameter :: {name} = {value}\n");
            }
            Form::Function { parameters, result } => {
                procedures += &procedure(name, parameters, result.as_ref(), &aliases)?;
            }
        }
    }
    Ok(format!(
        "! The TAPP interface with cutensor's additions, which tapp.h and cutensor_tapp.h describe.\n\
         ! {BANNER}\n\nmodule tapp\n    use, intrinsic :: iso_c_binding\n    implicit none\n\n\
         {constants}\n    interface\n{procedures}\n    end interface\nend module\n"
    ))
}

fn procedure(
    name: &str,
    parameters: &[(String, Type)],
    result: Option<&Type>,
    aliases: &Aliases,
) -> Result<String> {
    let names = Vec::from_iter(parameters.iter().map(|(name, _)| name.as_str()));
    let lines = Vec::from_iter(names.chunks(PARAMETERS_PER_LINE).map(|line| line.join(", ")));
    let (names, kind) =
        (lines.join(", &\n                "), result.map_or("subroutine", |_| "function"));
    let mut text = format!(
        "\n        {kind} {name}({names}) &\n                bind(c, name=\"{name}\")\n            import\n"
    );
    for (name, rust) in parameters {
        text += &format!("            {}\n", parameter(name, rust, aliases)?);
    }
    if let Some(result) = result {
        text += &format!("            {} :: {name}\n", spell(result, aliases)?);
    }
    Ok(text + &format!("        end {kind}\n"))
}

/// Data goes as a `c_ptr`. An array would be copied if it had gaps, and could not be on a GPU.
fn parameter(name: &str, rust: &Type, aliases: &Aliases) -> Result<String> {
    let (is_const, target) = match rust {
        Type::Pointer { is_const, target } if !is_void(target) => (*is_const, &**target),
        _ => return Ok(format!("{}, value :: {name}", spell(rust, aliases)?)),
    };
    // Rust's pointer types do not say which of them are arrays.
    let is_one_result = match target {
        Type::Named(target) => aliases.contains_key(target.as_str()),
        Type::Pointer { .. } => name == "value",
    };
    let intent = match target {
        // `intent(in)` could let an optimiser assume that what the pointers lead to is unchanged too.
        Type::Pointer { .. } => "",
        Type::Named(_) if is_const => ", intent(in)",
        Type::Named(_) => ", intent(out)",
    };
    let shape = if is_one_result { "" } else { "(*)" };
    Ok(format!("{}{intent} :: {name}{shape}", spell(target, aliases)?))
}

fn is_void(rust: &Type) -> bool {
    matches!(rust, Type::Named(name) if name == "c_void")
}

fn spell(rust: &Type, aliases: &Aliases) -> Result<&'static str> {
    let Type::Named(name) = rust else { return Ok("type(c_ptr)") };
    Ok(match name.as_str() {
        "bool" => "logical(c_bool)",
        "c_char" => "character(kind=c_char)",
        "c_int" => "integer(c_int)",
        "i64" => "integer(c_int64_t)",
        "isize" => "integer(c_intptr_t)",
        "usize" => "integer(c_size_t)",
        name => match aliases.get(name) {
            Some(target) => spell(target, aliases)?,
            None => bail!("{name} has no Fortran type"),
        },
    })
}
