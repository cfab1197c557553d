//! Files each kernel under the line of `kernels!` that declared it, since two may have one name.
//!
//! The macro ends each entry's symbol in `__of_N`, and says what `N` stands for in the comment
//! `// evt-origin N KEY ORIGIN`. It knows the key, and so can find the folder again. Only the
//! compiler knows the origin, which tells apart the expansions of a macro that holds `kernels!`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;

use crate::cache::digest;
use crate::ptx::Module;

const COMMENT: &str = "// evt-origin ";

/// The key and the origin for each number in one compiler's PTX.
pub(crate) struct Origins<'a>(HashMap<&'a str, (&'a str, &'a str)>);

impl<'a> Origins<'a> {
    pub fn read(ptx: &'a str) -> Self {
        let comments = ptx.lines().filter_map(|line| {
            let (number, rest) = line.trim().strip_prefix(COMMENT)?.split_once(' ')?;
            Some((number, rest.split_once(' ')?))
        });
        Self(comments.collect())
    }

    /// Takes the number off `module`'s name, and returns its folder: `root/KEY/DIGEST`, where the
    /// file `origin` holds the origin. A kernel that was written by hand goes in `root` itself.
    pub fn place(&self, module: &mut Module, root: &Path) -> Result<PathBuf> {
        let declared = module.entry.rsplit_once("__of_");
        let declared = declared.and_then(|(name, number)| Some((name, self.0.get(number)?)));
        let Some((name, (key, origin))) = declared else { return Ok(root.to_owned()) };
        *module = Module { text: module.text.replace(&module.entry, name), entry: name.to_owned() };
        let folder = root.join(key).join(digest(origin));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("origin"), origin)?;
        Ok(folder)
    }
}
