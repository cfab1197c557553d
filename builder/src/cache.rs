//! A folder of build results that concurrent processes share.
//!
//! An entry `NAME` is a folder with two files beside it. `NAME.lock` is held by whoever checks,
//! builds or reads the entry. `NAME.seal` is written last and records the entry's files and inputs,
//! so an entry that was interrupted, damaged or outdated fails its check and is built again.
//! The lock's time says when the entry was last used. A [`Cache`] shares the lock `in-use`, and
//! whoever removes entries holds that alone.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

/// Something whose change makes an entry outdated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    /// The content of a file.
    File(PathBuf),
    /// The value of an environment variable.
    Variable(String),
}

impl Input {
    pub(crate) fn state(&self) -> String {
        match self {
            Self::File(path) => digest(fs::read(path).ok()),
            Self::Variable(name) => digest(env::var_os(name)),
        }
    }
}

/// The failure of a build that may have read the older text of a file.
#[derive(Debug)]
pub(crate) struct Edited;

impl Edited {
    /// Fails if one of `inputs` was written since `started`. A time in the future shows no edit.
    pub fn check(inputs: &[Input], started: SystemTime) -> Result<()> {
        for input in inputs {
            let Input::File(path) = input else { continue };
            let modified = path.metadata().and_then(|file| file.modified());
            ensure!(!modified.is_ok_and(|time| started < time && time <= SystemTime::now()), Self);
        }
        Ok(())
    }
}

impl fmt::Display for Edited {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a source was edited during the build")
    }
}

/// The cache, from which nothing is removed while this value lives.
#[derive(Debug)]
pub struct Cache {
    root: PathBuf,
    in_use: File,
}

/// A complete entry, which no other process touches while this value lives.
#[derive(Debug)]
pub struct Entry {
    path: PathBuf,
    inputs: Vec<Input>,
    _lock: File,
}

impl Entry {
    /// The entry's folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the entry was built from.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }
}

impl Cache {
    /// The cache in `EVT_CACHE_DIR`, or else in the user's cache folder.
    pub fn per_user() -> Result<Self> {
        Self::at(Self::usual_root()?)
    }

    /// Where that is, whether or not it exists.
    pub fn usual_root() -> Result<PathBuf> {
        let folder = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        folder("EVT_CACHE_DIR")
            .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("evt")))
            .or_else(|| Some(folder("LOCALAPPDATA")?.join("evt")))
            .or_else(|| Some(folder("HOME")?.join(".cache/evt")))
            .context("found no cache folder; set EVT_CACHE_DIR")
    }

    /// The cache in `root`, which must be writable.
    pub fn at(root: impl AsRef<Path>) -> Result<Self> {
        let root = std::path::absolute(root)?;
        let in_use = open_lock(&root.join("in-use.lock"))?;
        in_use.lock_shared().with_context(|| format!("cannot lock {}", root.display()))?;
        Ok(Self { root, in_use })
    }

    /// Waits until nobody else uses the cache. Returns its root, and the lock that keeps it so.
    pub(crate) fn take(self) -> Result<(PathBuf, File)> {
        self.in_use.unlock()?;
        self.in_use.lock()?;
        Ok((self.root, self.in_use))
    }

    /// The same, if that needs no waiting.
    pub(crate) fn try_take(self) -> Result<Option<(PathBuf, File)>> {
        self.in_use.unlock()?;
        match self.in_use.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            outcome => Ok(outcome.map(|()| Some((self.root, self.in_use)))?),
        }
    }

    /// Where the entry `name` is or would be.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Waits for sole use of `name`, which lasts until the file is dropped or the process ends.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let path = self.path(&format!("{name}.lock"));
        let file = open_lock(&path)?;
        file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(file)
    }

    /// The entry `name`, if it is complete and current.
    pub fn find(&self, name: &str) -> Result<Option<Entry>> {
        let lock = self.lock(name)?;
        Ok(self.check(name).map(|inputs| Entry { path: self.path(name), inputs, _lock: lock }))
    }

    /// Whether it is, without waiting for whoever builds it. This counts as a use.
    pub(crate) fn has(&self, name: &str) -> Result<bool> {
        open_lock(&self.path(&format!("{name}.lock")))?;
        Ok(self.check(name).is_some())
    }

    /// The entry `name`. Unless it is complete and current, `build` first fills its emptied folder
    /// and returns what it read to do so.
    pub fn ensure(
        &self,
        name: &str,
        build: impl FnOnce(&Path) -> Result<Vec<Input>>,
    ) -> Result<Entry> {
        let lock = self.lock(name)?;
        let path = self.path(name);
        if let Some(inputs) = self.check(name) {
            return Ok(Entry { path, inputs, _lock: lock });
        }
        fs::write(self.seal_path(name), "")?;
        make_empty(&path)?;
        let started = SystemTime::now();
        let inputs = build(&path)?;
        let seal = seal(&path, &inputs)?;
        Edited::check(&inputs, started)?;
        fs::write(self.seal_path(name), seal)?;
        Ok(Entry { path, inputs, _lock: lock })
    }

    fn seal_path(&self, name: &str) -> PathBuf {
        self.path(&format!("{name}.seal"))
    }

    /// The entry's inputs, if sealing it now would give the seal it has.
    fn check(&self, name: &str) -> Option<Vec<Input>> {
        let recorded = fs::read_to_string(self.seal_path(name)).ok()?;
        let inputs: Vec<_> = recorded
            .lines()
            .filter_map(|line| match line.split_once(' ')? {
                ("file", path) => Some(Input::File(path.into())),
                ("variable", name) => Some(Input::Variable(name.into())),
                _ => None,
            })
            .collect();
        (seal(&self.path(name), &inputs).ok()? == recorded).then_some(inputs)
    }
}

/// Truncating the file also renews its time.
fn open_lock(path: &Path) -> Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::File::create(path)?.into_parts().0)
}

/// A line for each input, then a digest of their states and of the folder's file lengths.
fn seal(folder: &Path, inputs: &[Input]) -> Result<String> {
    let mut seal = String::new();
    for input in inputs {
        seal += &match input {
            Input::File(path) => format!("file {}\n", path.display()),
            Input::Variable(name) => format!("variable {name}\n"),
        };
    }
    let states: Vec<_> = inputs.iter().map(Input::state).collect();
    Ok(seal + &digest((states, file_lengths(folder)?)))
}

/// The length of every file under `folder`. Links are not followed.
pub(crate) fn file_lengths(folder: &Path) -> Result<BTreeMap<PathBuf, u64>> {
    let mut lengths = BTreeMap::new();
    for child in fs::read_dir(folder)? {
        let child = child?;
        if child.file_type()?.is_dir() {
            lengths.extend(file_lengths(&child.path())?);
        } else {
            lengths.insert(child.path(), child.metadata()?.len());
        }
    }
    Ok(lengths)
}

/// A short name for `value`. It may differ between compilers, which costs only a rebuild.
pub fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Leaves an empty folder at `path`.
pub(crate) fn make_empty(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path)?;
    }
    Ok(fs::create_dir_all(path)?)
}
