//! Which expansion of a line of `kernels!` some PTX was compiled from.
//!
//! A macro or a file that holds the line may be used in several modules, with other meanings. An
//! origin is `MODULE FILE:LINE:COLUMN`, with the place of the outermost macro. The host's and the
//! GPU's compilers start modules and files from different roots, so only their ends agree.

use super::Code;

/// The origin of the code that this expands in.
#[doc(hidden)]
#[macro_export]
macro_rules! origin_here {
    () => {
        ::core::concat!(
            ::core::module_path!(),
            " ",
            ::core::file!(),
            ":",
            ::core::line!(),
            ":",
            ::core::column!()
        )
    };
}

/// Of the candidates from the same place as `origin`, the code of the one whose folder and module
/// are most like its own.
pub const fn code_from(origin: &str, mut candidates: &[(&str, Code)]) -> Code {
    let own = Origin::parse(origin);
    let mut best = Code::Missing(
        "it is not in the file that `evt_build::compile` got, or EVT_KERNELS left it out",
    );
    let mut best_likeness = 0;
    while let [(origin, code), rest @ ..] = candidates {
        let likeness = own.likeness(&Origin::parse(origin));
        if likeness > best_likeness {
            (best, best_likeness) = (*code, likeness);
        } else if likeness > 0 && likeness == best_likeness {
            best = Code::Missing(
                "one macro or file declares it several times, in modules that the GPU's build \
                 names otherwise; give each family a name of its own",
            );
        }
        candidates = rest;
    }
    best
}

struct Origin<'a> {
    module: &'a [u8],
    folder: &'a [u8],
    /// The file's own name, the line and the column.
    place: &'a [u8],
}

impl<'a> Origin<'a> {
    const fn parse(origin: &'a str) -> Self {
        let mut at = 0;
        while origin.as_bytes()[at] != b' ' {
            at += 1;
        }
        let (module, file) = origin.as_bytes().split_at(at);
        at = file.len();
        while at > 1 && !matches!(file[at - 1], b'/' | b'\\') {
            at -= 1;
        }
        let (folder, place) = file.split_at(at);
        Self { module, folder, place }
    }

    /// Zero for another place. A folder in common counts for more than any number of modules.
    const fn likeness(&self, other: &Self) -> usize {
        if self.place.len() != other.place.len()
            || common_end(self.place, other.place).0 != self.place.len()
        {
            return 0;
        }
        1 + (common_end(self.folder, other.folder).1 << 16)
            + common_end(self.module, other.module).1
    }
}

/// How many bytes two paths have in common at their ends, and how many of those are separators.
const fn common_end(mut one: &[u8], mut other: &[u8]) -> (usize, usize) {
    let (mut bytes, mut separators) = (0, 0);
    while let ([one_rest @ .., a], [other_rest @ .., b]) = (one, other)
        && *a == *b
    {
        (one, other) = (one_rest, other_rest);
        bytes += 1;
        separators += matches!(*a, b':' | b'/' | b'\\') as usize;
    }
    (bytes, separators)
}
