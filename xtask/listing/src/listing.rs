//! From rustdoc's JSON to a listing of the API as users reach it.
//!
//! `public-api` spells each item, one crate at a time. This follows the re-exports from crate to
//! crate, and drops the paths of private modules, so that moving an item changes nothing.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use public_api::PublicItem;
use public_api::tokens::Token;
use serde_json::Value;

/// The format that the oldest supported Rust writes.
const KNOWN_FORMAT: u64 = 57;
/// The traits that take one word each, on a line after their type.
const BRIEF: &str = "Add Clone Copy Debug Default Display Div Eq Error Hash Mul Neg PartialEq \
                     Send Sub Sync";
/// The auto traits that evt makes no promise of, and that differ between Rust's versions.
const IGNORED: &str = "Freeze RefUnwindSafe StructuralPartialEq Unpin UnsafeUnpin UnwindSafe";

/// The documented crates, by their libraries' names.
pub struct Crates(HashMap<String, Crate>);

struct Crate {
    json: Value,
    /// By the ids of `json`.
    lines: HashMap<u64, String>,
    children: HashMap<u64, BTreeSet<u64>>,
}

/// An item of a crate.
#[derive(Clone, Copy)]
struct Item<'a>(&'a Crate, u64);

impl Crates {
    /// Reads the JSON of these libraries from `folder`.
    pub fn read(folder: &Path, libraries: &[&str]) -> Result<Self> {
        let read = |name: &&str| Ok((name.to_string(), Crate::read(folder, name)?));
        libraries.iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// All that can be reached from these libraries.
    pub fn list(&self, roots: &[&str]) -> Result<String> {
        let mut listing = String::new();
        for &name in roots {
            let library = &self.0[name];
            let root = library.json["root"].as_u64().context("rustdoc's JSON has no root")?;
            self.list_module(name, Item(library, root), &mut listing)?;
        }
        Ok(listing.trim_start().to_owned())
    }

    fn list_module(&self, path: &str, module: Item<'_>, listing: &mut String) -> Result<()> {
        let mut members = self.members(module)?;
        members.sort_by_key(|member| (member.name(), member.kind()));
        *listing += &format!("\nmod {path}\n");
        for member in members.iter().filter(|member| member.kind() != "module") {
            if path.ends_with("::prelude") {
                *listing += &format!("    {} {}\n", member.kind(), member.name());
            } else {
                *listing += &member.describe(1);
            }
        }
        for member in members.iter().filter(|member| member.kind() == "module") {
            if path.ends_with("::prelude") {
                *listing += &format!("    mod {}\n", member.name());
            } else {
                self.list_module(&format!("{path}::{}", member.name()), *member, listing)?;
            }
        }
        Ok(())
    }

    /// A module's items, with each re-export replaced by what it names.
    fn members<'a>(&'a self, module: Item<'a>) -> Result<Vec<Item<'a>>> {
        let (mut named, mut globbed) = (Vec::new(), Vec::new());
        for child in module.children() {
            if child.inner()["is_glob"] == true {
                globbed.extend(self.members(self.definition(child)?)?);
            } else {
                named.push(self.definition(child)?);
            }
        }
        let key = |item: &Item<'a>| (item.name(), item.kind());
        let mut taken: BTreeSet<_> = named.iter().map(key).collect();
        named.extend(globbed.into_iter().filter(|item| taken.insert(key(item))));
        Ok(named)
    }

    /// What a `use` names, if one of the documented crates defines it, or else the item itself.
    fn definition<'a>(&'a self, item: Item<'a>) -> Result<Item<'a>> {
        let summary = &item.0.json["paths"][item.inner()["id"].to_string()];
        let Some(library) = self.0.get(text(&summary["path"][0])) else { return Ok(item) };
        let is_it = |other: &Item<'_>| {
            let its = &library.json["paths"][other.1.to_string()];
            // A derive macro is filed under the name of its function.
            let is_derive = summary["kind"] == "proc_derive" && other.name() == item.name();
            is_derive || (its["path"] == summary["path"] && its["kind"] == summary["kind"])
        };
        (library.lines.keys().map(|&id| Item(library, id)).find(is_it))
            .with_context(|| format!("{} is exported, but is not documented", summary["path"]))
    }
}

impl Crate {
    fn read(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(format!("{name}.json"));
        let json: Value = serde_json::from_slice(&fs::read(&path)?)?;
        let format = json["format_version"].as_u64().context("rustdoc's JSON has no version")?;
        let rust = env!("CARGO_PKG_RUST_VERSION");
        ensure!(
            format == KNOWN_FORMAT,
            "this Rust writes rustdoc's JSON in format {format}, and the listing is made from format \
             {KNOWN_FORMAT}; use Rust {rust}, as in `cargo +{rust} xtask test api`"
        );
        let builder = public_api::Builder::from_rustdoc_json(&path);
        let api = builder.omit_blanket_impls(true).include_function_parameter_names(true).build();
        let mut library = Self { json, lines: HashMap::new(), children: HashMap::new() };
        for item in api.with_context(|| format!("cannot read {}", path.display()))?.items() {
            let id = u64::from(item.id().0);
            library.lines.entry(id).or_insert_with(|| without_modules(item));
            if let Some(parent) = item.parent_id() {
                library.children.entry(parent.0.into()).or_default().insert(id);
            }
        }
        Ok(library)
    }
}

fn without_modules(item: &PublicItem) -> String {
    let mut kept: Vec<&Token> = Vec::new();
    for token in item.tokens() {
        if token.text() == "::" && matches!(kept.last(), Some(Token::Identifier(_))) {
            kept.pop();
        } else {
            kept.push(token);
        }
    }
    kept.into_iter().map(Token::text).collect()
}

/// A generic parameter's default, which `public-api` leaves out.
fn default_of(parameter: &Value) -> Option<&str> {
    let (of_type, of_const) =
        (&parameter["kind"]["type"]["default"], &parameter["kind"]["const"]["default"]);
    let spellings = [&of_type["primitive"], &of_type["resolved_path"]["path"], of_const];
    spellings.into_iter().find_map(Value::as_str)?.rsplit("::").next()
}

impl<'a> Item<'a> {
    fn json(self) -> &'a Value {
        &self.0.json["index"][self.1.to_string()]
    }

    /// Such as `struct`, `impl` or `use`.
    fn kind(self) -> &'a str {
        let inner = self.json()["inner"].as_object();
        inner.and_then(|inner| inner.keys().next()).map_or("", String::as_str)
    }

    fn inner(self) -> &'a Value {
        &self.json()["inner"][self.kind()]
    }

    fn name(self) -> &'a str {
        text(if self.kind() == "use" { &self.inner()["name"] } else { &self.json()["name"] })
    }

    fn children(self) -> impl Iterator<Item = Self> {
        self.0.children.get(&self.1).into_iter().flatten().map(move |&id| Self(self.0, id))
    }

    /// The trait of an `impl`, or nothing.
    fn trait_name(self) -> &'a str {
        text(&self.inner()["trait"]["path"]).rsplit("::").next().unwrap_or_default()
    }

    /// rustdoc gives an `impl` to its trait and to each type in it. It is listed under the type that
    /// it is for, if the crate has that type.
    fn is_listed_under(self, parent: Self) -> bool {
        let owner = self.inner()["for"]["resolved_path"]["id"].as_u64();
        owner.is_none_or(|owner| owner == parent.1 || !self.0.lines.contains_key(&owner))
    }

    /// The declaration. A member's loses the name of its owner, which is listed above it.
    fn line(self, is_member: bool) -> String {
        let line = &self.0.lines[&self.1];
        let name = line.find(&format!("::{}", self.name()));
        let Some(name) = name.filter(|_| is_member && self.kind() != "impl") else {
            return line.clone();
        };
        let is_keyword = |word: &&str| {
            word.starts_with('#') || ["pub ", "const ", "unsafe ", "fn ", "type "].contains(word)
        };
        line.split_inclusive(' ').take_while(is_keyword).chain([&line[name + 2..]]).collect()
    }

    /// The item's line, and its members' lines below it.
    fn describe(self, depth: usize) -> String {
        let indent = "    ".repeat(depth);
        if self.kind() == "use" {
            return format!("{indent}pub use {}\n", text(&self.inner()["source"]));
        }
        let (mut members, mut brief) = (BTreeSet::new(), BTreeSet::new());
        for child in self.children().filter(|child| child.is_listed_under(self)) {
            let is_among = |names: &str| names.split(' ').any(|name| name == child.trait_name());
            // A trait's functions and constants are listed once, under the trait. The type in a
            // `Provides` is private to its line.
            let is_shown = match self.trait_name() {
                "" => true,
                name => child.kind() == "assoc_type" && name != "Provides",
            };
            if is_among(BRIEF) {
                let sign = if child.inner()["is_negative"] == true { "!" } else { "" };
                brief.insert(format!("{sign}{}", child.trait_name()));
            } else if is_shown && !is_among(IGNORED) {
                members.insert((
                    child.kind() == "impl",
                    child.trait_name(),
                    child.describe(depth + 1),
                ));
            }
        }
        let mut lines = format!("{indent}{}\n", self.line(depth > 1));
        for parameter in self.inner()["generics"]["params"].as_array().into_iter().flatten() {
            if let Some(default) = default_of(parameter) {
                lines +=
                    &format!("{indent}    by default {} = {default}\n", text(&parameter["name"]));
            }
        }
        if !brief.is_empty() {
            lines += &format!("{indent}    is {}\n", Vec::from_iter(brief).join(", "));
        }
        lines.extend(members.into_iter().map(|member| member.2));
        lines
    }
}

fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_format_names_the_remedy() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("evt.json"), r#"{"format_version": 999}"#).unwrap();
        let error = Crates::read(folder.path(), &["evt"]).err().unwrap();
        assert!(
            error.to_string().contains("format 999") && error.to_string().contains("cargo +1.")
        );
    }
}
