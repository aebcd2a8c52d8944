//! Tells a break of the public interface from an addition to it.

use std::collections::HashSet;

/// One item of a listing.
pub struct Line {
    pub text: String,
    /// For a field, a variant, a required method or a destructor, the line of what it belongs to.
    pub owner: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub breaks: Vec<String>,
    pub additions: Vec<String>,
}

impl Changes {
    /// A changed line counts as one removed and one added.
    pub fn between(committed: &str, current: &[Line]) -> Self {
        let old: HashSet<&str> = committed.lines().collect();
        let new: HashSet<&str> = current.iter().map(|line| line.text.as_str()).collect();
        let removed = committed.lines().filter(|line| !new.contains(line));
        let mut breaks: Vec<_> =
            removed.map(|line| format!("removed or changed: {line}")).collect();
        let mut additions = Vec::new();
        for line in current.iter().filter(|line| !old.contains(line.text.as_str())) {
            match line.owner.as_deref().filter(|owner| old.contains(owner)) {
                Some(_) if line.text.contains(" Drop for ") => {
                    breaks.push(format!("forbids moving fields out: {}", line.text));
                }
                // Users may match, build or implement it in full, which a new part would spoil.
                Some(owner) if !owner.contains("#[non_exhaustive]") => {
                    breaks.push(format!("added to an exhaustive item: {}", line.text));
                }
                _ => additions.push(line.text.clone()),
            }
        }
        Self { breaks, additions }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str, owner: Option<&str>) -> Line {
        Line { text: text.into(), owner: owner.map(String::from) }
    }

    #[test]
    fn a_changed_signature_is_a_break() {
        let current = [line("pub fn f(u64)", None), line("pub fn g()", None)];
        let changes = Changes::between("pub fn f(u32)\npub fn g()\n", &current);
        assert_eq!(changes.breaks, ["removed or changed: pub fn f(u32)"]);
        assert_eq!(changes.additions, ["pub fn f(u64)"]);
    }

    #[test]
    fn a_new_destructor_is_a_break() {
        let owner = "#[non_exhaustive] pub enum A";
        let current = [line(owner, None), line("impl Drop for A", Some(owner))];
        let changes = Changes::between(owner, &current);
        assert_eq!(changes.breaks, ["forbids moving fields out: impl Drop for A"]);
    }

    #[test]
    fn a_variant_breaks_only_an_old_and_exhaustive_enum() {
        let (closed, open, new) = ("pub enum A", "#[non_exhaustive] pub enum B", "pub enum C");
        let variants = [("pub A::X", closed), ("pub B::X", open), ("pub C::X", new)];
        let current = variants.map(|(text, owner)| [line(owner, None), line(text, Some(owner))]);
        let changes = Changes::between(&format!("{closed}\n{open}\n"), current.as_flattened());
        assert_eq!(changes.breaks, ["added to an exhaustive item: pub A::X"]);
        assert_eq!(changes.additions, ["pub B::X", new, "pub C::X"]);
    }
}
