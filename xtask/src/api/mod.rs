//! The committed listings of the public interface, in `api/`.

mod changes;
mod listing;

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::workspace::root;
use changes::Changes;

/// Writes the listings, unless that would record a break. With `--check` any difference fails, and
/// with `--allow-breaks` none does.
pub fn run(option: Option<&str>) -> Result<()> {
    let (mut breaks, mut additions, mut files) = (0, 0, Vec::new());
    for (package, lines) in listing::of_every_library()? {
        let path = root().join(format!("api/{package}.txt"));
        let committed = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        let changes = Changes::between(&committed, &lines);
        changes.breaks.iter().for_each(|line| eprintln!("{package}: BREAK {line}"));
        changes.additions.iter().for_each(|line| eprintln!("{package}: added {line}"));
        breaks += changes.breaks.len();
        additions += changes.additions.len();
        files.push((path, lines.iter().map(|line| format!("{}\n", line.text)).collect::<String>()));
    }
    ensure!(
        breaks == 0 || option == Some("--allow-breaks"),
        "{breaks} change(s) to the public API can break programs. Undo them, or if none of it was \
         ever released, run `cargo xtask api --allow-breaks`. {}",
        listing::toolchain_advice()
    );
    if option == Some("--check") {
        ensure!(
            additions == 0,
            "the public API has {additions} addition(s): run `cargo xtask api`"
        );
        return Ok(());
    }
    files.into_iter().try_for_each(|(path, text)| Ok(fs::write(path, text)?))
}
