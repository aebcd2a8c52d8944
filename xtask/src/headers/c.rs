//! The C headers. Ours are apart from TAPP's, so that they also go with another `tapp.h`.

use super::{BANNER, Declaration, Form, Type};

/// A prototype that is longer has a line for each parameter.
const LINE_WIDTH: usize = 100;

pub fn standard(declarations: &[Declaration]) -> String {
    let preamble = "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n\
                    /* A null C, which is allowed where beta is 0. */\n#define TAPP_IN_PLACE NULL\n";
    header("CUTENSOR_TAPP_STANDARD_H", "The TAPP interface.", preamble, declarations)
}

pub fn extensions(declarations: &[Declaration]) -> String {
    header("CUTENSOR_TAPP_H", "cutensor's additions to TAPP.", "#include <tapp.h>\n", declarations)
}

fn header(guard: &str, title: &str, preamble: &str, declarations: &[Declaration]) -> String {
    let is_constant = |it: &Declaration| matches!(it.form, Form::Constant(_));
    let groups = declarations.chunk_by(|first, second| is_constant(first) && is_constant(second));
    let body = String::from_iter(groups.map(|group| {
        let text = String::from_iter(group.iter().map(declare));
        if is_constant(&group[0]) { format!("\nenum {{\n{text}}};\n") } else { format!("\n{text}") }
    }));
    format!(
        "/* {title} {BANNER} */\n\n#ifndef {guard}\n#define {guard}\n\n{preamble}\n\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n{body}\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n"
    )
}

fn declare(Declaration { name, comment, form }: &Declaration) -> String {
    let comment = format!("/* {} */", comment.join("\n * "));
    match form {
        Form::Alias(target) => format!("{comment}\ntypedef {} {name};\n", spell(target)),
        Form::Constant(value) => format!("    {comment}\n    {name} = {value},\n"),
        Form::Function { parameters, result } => {
            let head = format!("{} {name}(", result.as_ref().map_or("void".into(), spell));
            let parameters =
                Vec::from_iter(parameters.iter().map(|(name, it)| format!("{} {name}", spell(it))));
            let mut prototype = format!("{head}{});", parameters.join(", "));
            if prototype.len() > LINE_WIDTH {
                prototype = format!("{head}\n    {});", parameters.join(",\n    "));
            }
            format!("{comment}\n{prototype}\n")
        }
    }
}

fn spell(rust: &Type) -> String {
    match rust {
        Type::Named(name) => match name.as_str() {
            "i64" => "int64_t",
            "isize" => "intptr_t",
            "usize" => "size_t",
            name => name.trim_start_matches("c_"),
        }
        .to_owned(),
        Type::Pointer { is_const, target } => match (is_const, &**target) {
            (true, Type::Named(_)) => format!("const {}*", spell(target)),
            (true, Type::Pointer { .. }) => format!("{} const*", spell(target)),
            (false, _) => format!("{}*", spell(target)),
        },
    }
}
