//! Cuts rustc's PTX down to what one kernel needs, and adds what rustc has no attribute for.

use anyhow::{Context, Result, bail, ensure};

/// Starts the comment by which a kernel describes itself in `key=value` words.
const MARKER: &str = "// evt-kernel ";

/// Directives that end with their line and belong in every module.
const HEADER: [&str; 3] = [".version", ".target", ".address_size"];

/// The types of a wgmma of one signed and one unsigned input.
const MIXED_INTEGERS: [&str; 2] = [".s32.s8.u8", ".s32.u8.s8"];

/// A directive, variable, function or kernel at the top level.
struct Item {
    /// The symbol that the item declares or defines. A directive has none.
    name: Option<String>,
    text: String,
}

impl Item {
    /// The name of a function that is only declared. The driver supplies `vprintf`.
    fn undefined_function(&self) -> Option<&str> {
        self.name
            .as_deref()
            .filter(|&name| self.text.starts_with(".extern .func") && name != "vprintf")
    }
}

/// The value of `key` in the marker of a kernel's `ptx`.
pub fn marker_value<'a>(ptx: &'a str, key: &str) -> Option<&'a str> {
    let marker = ptx.split_once(MARKER)?.1.lines().next()?;
    marker.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

/// The kernel `name` of `ptx`, with everything that it refers to.
pub(crate) fn module(ptx: &str, name: &str) -> Result<String> {
    let mut items = parse(ptx)?;
    let at = items.iter().position(|item| item.name.as_deref() == Some(name));
    let entry = items.remove(at.with_context(|| format!("the compiler made no kernel {name}"))?);
    let needed = needed_by(&entry, &items);
    if let Some(missing) = needed.iter().find_map(|item| item.undefined_function()) {
        bail!("{name} calls `{missing}`, which does not exist on the GPU");
    }
    let mut text: String = needed.iter().map(|item| item.text.as_str()).collect();
    text += &add_launch_contract(name, &entry.text)?;
    // Only these kernels need the later version, and so a driver for CUDA 12.4.
    if text.contains("wgmma") && MIXED_INTEGERS.iter().any(|types| text.contains(types)) {
        text = text.replacen(".version 8.0", ".version 8.4", 1);
    }
    Ok(text)
}

fn parse(ptx: &str) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    let mut text = String::new();
    let mut depth = 0;
    for line in ptx.lines() {
        let code = line.split_once("//").map_or(line, |(code, _)| code).trim();
        if code.is_empty() && (depth == 0 || !line.contains(MARKER)) {
            continue;
        }
        text.extend([line, "\n"]);
        for byte in code.bytes() {
            depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        }
        if depth != 0 {
            continue;
        }
        if HEADER.iter().any(|directive| code.starts_with(directive)) {
            items.push(Item { name: None, text: std::mem::take(&mut text) });
        } else if code.ends_with([';', '}']) {
            items.push(Item { name: declared_name(&text), text: std::mem::take(&mut text) });
        }
    }
    ensure!(text.is_empty(), "the PTX ends inside `{}`", text.lines().next().unwrap_or_default());
    Ok(items)
}

/// The first identifier outside parentheses, which hold a function's return value.
fn declared_name(item: &str) -> Option<String> {
    let mut in_parentheses = false;
    for piece in item.split_inclusive(|c: char| c.is_whitespace() || "()[;,=".contains(c)) {
        if !in_parentheses && piece.starts_with(|c: char| c.is_alphabetic() || "_$".contains(c)) {
            return Some(piece.trim_end_matches(|c| !is_identifier_char(c)).to_owned());
        }
        in_parentheses = piece.ends_with('(') || (in_parentheses && !piece.ends_with(')'));
    }
    None
}

fn is_identifier_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn mentions(text: &str, name: &str) -> bool {
    text.match_indices(name).any(|(start, _)| {
        !text[..start].ends_with(is_identifier_char)
            && !text[start + name.len()..].starts_with(is_identifier_char)
    })
}

/// The directives and every item that `entry` reaches, in their original order.
fn needed_by<'a>(entry: &'a Item, shared: &'a [Item]) -> Vec<&'a Item> {
    let mut needed: Vec<_> = shared.iter().map(|item| item.name.is_none()).collect();
    let mut pending = vec![entry];
    while let Some(user) = pending.pop() {
        for (item, needed) in shared.iter().zip(&mut needed) {
            if !*needed && item.name.as_ref().is_some_and(|name| mentions(&user.text, name)) {
                *needed = true;
                pending.push(item);
            }
        }
    }
    shared.iter().zip(needed).filter(|(_, needed)| *needed).map(|(item, _)| item).collect()
}

/// Adds the launch bounds that `setmaxnreg` needs, and the alignment that tensor maps need.
fn add_launch_contract(name: &str, entry: &str) -> Result<String> {
    let threads: u32 = marker_value(entry, "threads")
        .and_then(|threads| threads.parse().ok())
        .with_context(|| format!("the marker of {name} gives no thread count"))?;
    let (parameters, body) =
        entry.split_once(')').with_context(|| format!("{name} has no parameter list"))?;
    let maps = |alignment| format!(".align {alignment} .b8 {name}_param_0[");
    ensure!(parameters.contains(&maps(16)), "the first parameter of {name} is not 16-byte aligned");
    let parameters = parameters.replace(&maps(16), &maps(64));
    // LLVM has unrolled what should be; ptxas would spend registers on the cold loops.
    let directives = format!(".maxntid {threads}, 1, 1\n.minnctapersm 1\n.pragma \"nounroll\";");
    Ok(format!("{parameters})\n{directives}{body}"))
}
