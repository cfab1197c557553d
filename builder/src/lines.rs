//! The lines of `kernels!` in a module, as their probes describe them.
//!
//! For each line the macro makes a function `evt_probe_N`, which reaches all of the user's code and
//! constants that the line's kernels do, and the comment `// evt-line N NAME KEY ORIGIN`. Two lines
//! may have one name. The macro knows the key, and so can find the line's PTX again. Only the compiler
//! knows the origin, which tells apart the expansions of a macro that holds `kernels!`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::architectures::Target;
use crate::cache::digest;
use crate::ir::Module;

const LINE_COMMENT: &str = "// evt-line ";
const FACTS_COMMENT: &str = "// evt-facts ";

/// The entry point of a line's first multistage variant.
const FIRST_MULTISTAGE: usize = 11;

/// One expansion of one line.
#[derive(Clone, Debug)]
pub struct Line {
    /// Counts the lines that the compiler has expanded.
    pub number: usize,
    /// The instance's.
    pub name: String,
    /// How many variants it has of Hopper's kernel, and of the multistage one.
    counts: [usize; 2],
    /// What it is compiled for on a GPU that has each target.
    targets: [Target; 4],
    key: String,
    pub(crate) origin: String,
    /// Of all that its probe reaches.
    pub(crate) digest: String,
}

/// One entry point of a line.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The line that declares it.
    pub line: Line,
    /// Its place among the line's variants for the target, or `None` for the service kernel.
    pub variant: Option<usize>,
    /// What it is compiled for.
    pub target: Target,
}

/// A row for each line in the LLVM IR of a module's probes: `DIGEST FACTS`, and then its comment.
pub(crate) fn list(ir: &str) -> Result<String> {
    let module = Module::parse(ir);
    // rustc puts the same directives around each comment, so the rest is a set.
    let (comments, assembly): (BTreeSet<_>, BTreeSet<_>) =
        module.assembly().partition(|text| text.starts_with(LINE_COMMENT));
    let row = |comment: &str| {
        let probe = format!("@evt_probe_{}", comment.split_once(' ')?.0);
        let facts = module.text(&probe)?.split_once(FACTS_COMMENT)?.1.split_once(' ')?.0;
        Some(format!("{} {facts} {comment}\n", digest((module.digest_from(&probe)?, &assembly))))
    };
    let comments = comments.iter().map(|text| &text[LINE_COMMENT.len()..]);
    comments.map(|text| row(text).with_context(|| format!("found no probe for `{text}`"))).collect()
}

/// The lines that [`list`] wrote, in the order of their numbers.
pub(crate) fn read(listing: &str) -> Result<Vec<Line>> {
    let (mut lines, mut folders) = (Vec::new(), HashSet::new());
    for row in listing.lines() {
        let fields = Vec::from_iter(row.splitn(6, ' ').map(str::to_owned));
        let Ok([digest, facts, number, name, key, origin]) = <[_; 6]>::try_from(fields) else {
            bail!("`{row}` describes no line");
        };
        let facts = facts.split(',').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        let Ok([of_hopper, multistage, targets @ ..]) = <[_; 6]>::try_from(facts) else {
            bail!("`{row}` lacks its facts");
        };
        let line = Line {
            number: number.parse()?,
            name,
            counts: [of_hopper, multistage],
            targets: targets.map(|at| Target::ALL[at % Target::ALL.len()]),
            key,
            origin,
            digest,
        };
        ensure!(
            folders.insert(line.folder(Path::new(""))),
            "one use of a macro declares {} twice in one module; \
             give each family a name or a module of its own",
            line.name
        );
        lines.push(line);
    }
    lines.sort_by_key(|line| line.number);
    Ok(lines)
}

impl Line {
    /// What it is compiled for on a GPU that has `best`.
    pub fn target(&self, best: Target) -> Target {
        self.targets[best as usize]
    }

    fn variants(&self, target: Target) -> usize {
        self.counts[usize::from(target != Target::Sm90a)]
    }

    /// Those that GPUs with these targets need. The service kernel is the quickest to compile, and so comes last.
    pub(crate) fn kernels(&self, of_gpus: &BTreeSet<Target>) -> impl Iterator<Item = Kernel> {
        let targets = BTreeSet::from_iter(of_gpus.iter().map(|&best| self.target(best)));
        targets.into_iter().flat_map(move |target| {
            let variants = (0..self.variants(target)).map(Some).chain([None]);
            variants.map(move |variant| Kernel { line: self.clone(), variant, target })
        })
    }

    /// Where under `root` the macro looks for its kernels, and for the file `origin`.
    pub(crate) fn folder(&self, root: &Path) -> PathBuf {
        root.join(&self.key).join(digest(&self.origin))
    }
}

/// Keeps the few kernels that stand for all.
pub(crate) fn sample(kernels: &mut Vec<Kernel>, is_named: bool) {
    let counts = kernels.iter().map(|each| (each.line.variants(each.target), each.line.number));
    let fullest = counts.rev().max_by_key(|&(variants, _)| variants).unwrap_or_default();
    kernels.retain(|kernel| kernel.is_in_sample(is_named, fullest));
}

impl Kernel {
    /// Its symbol.
    pub fn name(&self) -> String {
        format!("evt_{}__{}", self.line.name, self.suffix())
    }

    /// Whether it is among the few that stand for all in evt's own tests.
    ///
    /// The lines take their variants in turn, and most are left out unless they were asked for by name.
    /// Those with the `most` variants stay, and the `first` of them stays whole.
    fn is_in_sample(&self, is_named: bool, (most, first): (usize, usize)) -> bool {
        let (number, variants) = (self.line.number, self.line.variants(self.target));
        let has_turn = is_named || number.is_multiple_of(4);
        match self.variant {
            Some(_) if number == first && !is_named => true,
            Some(variant) => variant == number % variants && (has_turn || variants == most),
            None if variants == 0 => has_turn,
            None => number.is_multiple_of(12),
        }
    }

    /// Its symbol and its target.
    pub fn module_name(&self) -> String {
        format!("{}.{}", self.name(), self.target.name())
    }

    pub(crate) fn file_name(&self) -> String {
        format!("{}.ptx.z", self.module_name())
    }

    /// The value of `EVT_ENTRY` for which the macro makes this entry point, and no probes.
    pub(crate) fn selector(&self) -> String {
        format!("{}/{}", self.line.number, self.suffix())
    }

    fn suffix(&self) -> String {
        let first = if self.target == Target::Sm90a { 0 } else { FIRST_MULTISTAGE };
        self.variant.map_or("service".into(), |index| (first + index).to_string())
    }
}
