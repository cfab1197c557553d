//! Digests all that a function reaches in a module of LLVM IR.
//!
//! Symbols and the numbers of attributes and metadata change with the rest of the module, so each
//! counts as the order in which the walk met it. Nothing else is left out but comments and the places
//! in the source that LLVM would report errors at.

use std::collections::HashMap;

use crate::cache::digest;

/// The text of each function, global, type, group of attributes and node of metadata, by its name.
pub(crate) struct Module<'a> {
    items: Vec<Item<'a>>,
    numbers: HashMap<&'a str, usize>,
    assembly: Vec<&'a str>,
}

struct Item<'a> {
    text: &'a str,
    /// Of the text without the names of items.
    skeleton: String,
    /// The items that it names, in order.
    references: Vec<usize>,
}

impl<'a> Module<'a> {
    pub fn parse(mut ir: &'a str) -> Self {
        let (mut texts, mut numbers, mut assembly) = (Vec::new(), HashMap::new(), Vec::new());
        while !ir.is_empty() {
            let end = if ir.starts_with("define ") { "\n}\n" } else { "\n" };
            let text;
            (text, ir) = ir.split_once(end).unwrap_or((ir, ""));
            if let Some(line) = text.strip_prefix("module asm ") {
                assembly.push(line.trim_matches('"'));
                continue;
            }
            // A declaration has nothing but its name to say what it is, so that is left as text.
            let sigil = match text.split_once(' ').unwrap_or_default() {
                ("define", _) => '@',
                ("attributes", _) => '#',
                (_, rest) if rest.starts_with("= external ") => continue,
                _ if text.starts_with(['@', '%', '!']) => char::from(text.as_bytes()[0]),
                _ => continue,
            };
            if let Some((_, name)) = names(text).find(|(_, name)| name.starts_with(sigil)) {
                numbers.insert(name, texts.len());
                texts.push(text);
            }
        }
        let items = texts.into_iter().map(|text| Item::new(text, &numbers)).collect();
        Self { items, numbers, assembly }
    }

    /// Each line of the module's own assembly.
    pub fn assembly(&self) -> impl Iterator<Item = String> {
        self.assembly.iter().map(|line| unescape(line))
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        Some(self.items[*self.numbers.get(name)?].text)
    }

    /// A digest of the item `name` and of all that it reaches.
    pub fn digest_from(&self, name: &str) -> Option<String> {
        let mut met = vec![*self.numbers.get(name)?];
        let mut order = vec![None; self.items.len()];
        order[met[0]] = Some(0);
        let (mut skeletons, mut references) = (Vec::new(), Vec::new());
        while let Some(&next) = met.get(skeletons.len()) {
            let item = &self.items[next];
            skeletons.push(&item.skeleton);
            for &other in &item.references {
                references.push(*order[other].get_or_insert_with(|| {
                    met.push(other);
                    met.len() - 1
                }));
            }
        }
        Some(digest((skeletons, references)))
    }
}

impl<'a> Item<'a> {
    fn new(text: &'a str, numbers: &HashMap<&str, usize>) -> Self {
        let (mut skeleton, mut references, mut kept) = (String::new(), Vec::new(), 0);
        for (start, name) in names(text) {
            let before = &text[kept..start];
            if name.starts_with(';') || before.ends_with("!srcloc ") {
                skeleton += before;
            } else if let Some(&number) = numbers.get(name) {
                skeleton.extend([before, "\0"]);
                references.push(number);
            } else {
                continue;
            }
            kept = start + name.len();
        }
        Self { text, skeleton: digest(skeleton + &text[kept..]), references }
    }
}

/// Each comment, and each name that might be an item's, with its offset. Strings hold neither.
fn names(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Build scripts are not optimised, and there indexing is many times faster than iterators.
    let (bytes, mut at) = (text.as_bytes(), 0);
    let through =
        move |from: usize, end| text[from..].find(end).map_or(text.len(), |n| from + n + 1);
    std::iter::from_fn(move || {
        while at < bytes.len() {
            let start = at;
            at += 1;
            match bytes[start] {
                b'"' => at = through(at, '"'),
                b';' => at = through(at, '\n'),
                b'@' | b'%' | b'#' | b'!' if bytes.get(at) == Some(&b'"') => {
                    at = through(at + 1, '"')
                }
                b'@' | b'%' | b'#' | b'!' => {
                    while at < bytes.len()
                        && (bytes[at].is_ascii_alphanumeric()
                            || matches!(bytes[at], b'_' | b'.' | b'$' | b'-'))
                    {
                        at += 1;
                    }
                }
                _ => continue,
            }
            if bytes[start] != b'"' {
                return Some((start, &text[start..at]));
            }
        }
        None
    })
}

/// LLVM writes a byte that is not printable ASCII as `\XX`, and a backslash twice.
fn unescape(mut text: &str) -> String {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = text.split_once('\\') {
        let byte = rest.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.extend(plain.bytes().chain([byte.unwrap_or(b'\\')]));
        text = rest.get(if byte.is_some() { 2 } else { 1 }..).unwrap_or_default();
    }
    bytes.extend(text.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const IR: &str = r#"; ModuleID = 'kernels'
module asm "// caf\C3\A9 a\\b"
@table = private constant [4 x i8] c"@f;1"
@outside = external global i8

; kernels::probe
define void @probe() #0 {
  ; call kernels::helper
  call void @"helper<f32>"(ptr @table, ptr @outside), !srcloc !7
  ret void
}

define internal void @"helper<f32>"(ptr %0) #0 {
  %2 = call float @llvm.sqrt(float 1.0), !range !3
  call void @probe()
  ret void
}

define void @unrelated() {
  store i32 77
}

declare float @llvm.sqrt(float)
attributes #0 = { alwaysinline }
!3 = !{i8 0, i8 2}
!7 = !{i64 4096}
"#;

    fn is_outdated_by(old: &str, new: &str) -> bool {
        assert!(IR.contains(old), "{old}");
        let of = |ir| Module::parse(ir).digest_from("@probe").unwrap();
        of(IR) != of(&IR.replace(old, new))
    }

    #[test]
    fn whatever_is_reached_counts() {
        for (old, new) in [
            ("1.0", "2.0"),
            ("@f;1", "@f;2"),
            ("sqrt", "exp"),
            ("@outside", "@other"),
            ("alwaysinline", "noinline"),
            ("i8 2}", "i8 3}"),
            ("call void @probe", "call void @\"helper<f32>\""),
        ] {
            assert!(is_outdated_by(old, new), "{old} to {new}");
        }
    }

    #[test]
    fn names_places_and_the_rest_of_the_module_do_not() {
        for (old, new) in [
            ("helper", "aide"),
            ("table", "t"),
            ("#0", "#9"),
            ("!3", "!4"),
            ("4096", "1"),
            ("77", "1"),
        ] {
            assert!(!is_outdated_by(old, new), "{old} to {new}");
        }
    }

    #[test]
    fn assembly_has_its_own_bytes() {
        assert_eq!(Vec::from_iter(Module::parse(IR).assembly()), ["// café a\\b"]);
    }
}
