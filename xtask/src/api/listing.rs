//! Lists the public items of the libraries, from rustdoc's JSON.

use std::collections::{HashMap, HashSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use public_api::PublicItem;
use regex_lite::{Captures, Regex};
use serde_json::Value;

use super::changes::Line;
use crate::workspace::{cargo, run, target, unstable_rustdoc};

const LIBRARIES: [&str; 5] =
    ["cutensor", "cutensor-distributed", "cutensor-fused", "cutensor-graph", "cutensor-sys"];

/// The implementation crates whose items `cutensor` re-exports.
const SOURCES: [&str; 2] = ["cutensor-core", "cutensor-cuda"];

/// What Rust 1.95 writes and the pinned `public-api` reads.
const FORMAT_VERSION: u64 = 57;

/// The other auto traits are unstable, and come and go with the compiler.
const AUTO_TRAITS: [&str; 5] = ["Send", "Sync", "Unpin", "UnwindSafe", "RefUnwindSafe"];

pub fn toolchain_advice() -> String {
    let version = env!("CARGO_PKG_RUST_VERSION");
    format!("The listings are those of Rust {version}; `cargo +{version}.0 xtask api` selects it.")
}

/// Each library's name and items, with all features on.
pub fn of_every_library() -> Result<Vec<(&'static str, Vec<Line>)>> {
    run(cargo()
        .args(["doc", "--quiet", "--no-deps", "--all-features"])
        .args(SOURCES.iter().chain(&LIBRARIES).flat_map(|library| ["--package", library]))
        .env("RUSTDOC", unstable_rustdoc())
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json"))?;
    let list = |library| {
        let document = read(library)?;
        let mut lines = lines_of(&document)?;
        if library == "cutensor" {
            for source in SOURCES {
                lines.extend(lines_of(&reexported(read(source)?, &document))?);
            }
        }
        // Each `impl` block of a type has a line, and an implementation is listed under its trait too.
        let mut seen = HashSet::new();
        lines.retain(|line| seen.insert(line.text.clone()));
        Ok((library, lines))
    };
    LIBRARIES.into_iter().map(list).collect()
}

fn read(package: &str) -> Result<Value> {
    let path = target()?.join(format!("doc/{}.json", package.replace('-', "_")));
    let text = fs::read(&path).with_context(|| path.display().to_string())?;
    let document: Value = serde_json::from_slice(&text)?;
    let format = &document["format_version"];
    ensure!(
        format == FORMAT_VERSION,
        "this rustdoc writes JSON of format {format}, and only {FORMAT_VERSION} can be read. {}",
        toolchain_advice()
    );
    Ok(document)
}

/// `source`, cut down to what `facade` re-exports and named as that is. The JSON of a crate does not
/// describe the items of another.
fn reexported(mut source: Value, facade: &Value) -> Value {
    let entries = |table: &Value| table.as_object().cloned().unwrap_or_default();
    let used: Vec<Value> = (entries(&facade["index"]).values())
        .map(|item| facade["paths"][item["inner"]["use"]["id"].to_string()]["path"].clone())
        .collect();
    let ids: Vec<Value> = (entries(&source["paths"]).iter())
        .filter(|(_, entry)| entry["crate_id"] == 0 && used.contains(&entry["path"]))
        .map(|(id, _)| source["index"][id]["id"].clone())
        .collect();
    let root = source["root"].to_string();
    source["index"][&root]["name"] = "cutensor".into();
    source["index"][&root]["inner"]["module"]["items"] = ids.into();
    source
}

fn lines_of(document: &Value) -> Result<Vec<Line>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, document.to_string())?;
    let api =
        public_api::Builder::from_rustdoc_json(file.path()).omit_blanket_impls(true).build()?;
    let inner = |id: u32| &document["index"][id.to_string()]["inner"];
    let own_name = document["index"][document["root"].to_string()]["name"].as_str();
    let shorten = path_shortener(own_name.context("the crate has no name")?)?;
    let texts: HashMap<u32, String> =
        api.items().map(|item| (item.id().0, shorten(&item.to_string()))).collect();

    let is_promise = |item: &&PublicItem| {
        let (own, parent) = (inner(item.id().0), item.parent_id().map(|id| inner(id.0)));
        // The line of a trait's implementation says all that its methods and constants would.
        let is_implied = own["assoc_type"].is_null()
            && parent.is_some_and(|parent| parent["impl"]["trait"].is_object());
        let is_stable_auto_trait = own["impl"]["is_negative"] == false
            && AUTO_TRAITS.iter().any(|name| own["impl"]["trait"]["path"] == *name);
        !is_implied && (own["impl"]["is_synthetic"] != true || is_stable_auto_trait)
    };
    let line = |item: &PublicItem| {
        let own = inner(item.id().0);
        let is_part = own["variant"].is_object()
            || own["struct_field"].is_object()
            || own["function"]["has_body"] == false
            || own["impl"]["trait"]["path"] == "Drop";
        let owner = item.parent_id().filter(|_| is_part).and_then(|id| texts.get(&id.0));
        Line { text: shorten(&item.to_string()), owner: owner.cloned() }
    };
    Ok(api.items().filter(is_promise).map(line).collect())
}

/// Drops the modules from paths into other crates. Those are where an item is defined, which is often
/// private, so moving it would look like a change.
fn path_shortener(own_name: &str) -> Result<impl Fn(&str) -> String> {
    let path = Regex::new(r"\b([a-z_][a-z_0-9]*)::(?:[a-z_][a-z_0-9]*::)*")?;
    Ok(move |text: &str| {
        let shorten = |found: &Captures<'_>| match &found[1] {
            name if name == own_name => found[0].to_owned(),
            // Users know these under the name of the crate that re-exports them.
            "cutensor_core" | "cutensor_cuda" => "cutensor::".to_owned(),
            "std" | "core" | "alloc" => String::new(),
            name => format!("{name}::"),
        };
        path.replace_all(text, shorten).into_owned()
    })
}
