//! Keeps the cache within its limit, and empties it.
//!
//! The cache's folder may hold other things, so only what has the shape of an entry is removed.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;

use crate::cache::{Cache, file_lengths};

const DEFAULT_LIMIT_MIB: u64 = 1024;

/// The bytes that `EVT_CACHE_MIB` allows.
pub fn limit() -> Result<u64> {
    let Some(value) = env::var_os("EVT_CACHE_MIB") else { return Ok(DEFAULT_LIMIT_MIB << 20) };
    let mebibytes = value.to_str().and_then(|value| value.parse::<u64>().ok());
    let wrong = || format!("EVT_CACHE_MIB must be a whole number of MiB, but is {value:?}");
    Ok(mebibytes.with_context(wrong)?.saturating_mul(1 << 20))
}

impl Cache {
    /// Removes the builder's entries that were used longest ago, until the rest take at most `limit`
    /// bytes. If another build is running, that one does it when it ends.
    pub fn trim(self, limit: u64) -> Result<()> {
        let Some((root, _sole_use)) = self.try_take()? else { return Ok(()) };
        let mut entries = Vec::new();
        for lock in built_entries(&root) {
            let lengths = file_lengths(&lock.with_extension("")).unwrap_or_default();
            entries.push((fs::metadata(&lock)?.modified()?, lengths.values().sum::<u64>(), lock));
        }
        entries.sort();
        let mut total: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, lock) in entries {
            if total <= limit {
                break;
            }
            remove(&lock)?;
            total -= bytes;
        }
        Ok(())
    }

    /// Removes the builder's entries, and those in the folders `others`, once no build is running.
    pub fn clear(self, others: &[&str]) -> Result<()> {
        let (root, _sole_use) = self.take()?;
        let others = others.iter().flat_map(|name| entries_in(&root.join(name)));
        built_entries(&root).chain(others).try_for_each(|lock| remove(&lock))
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path())
}

/// The lock file of each entry, which unlike a `Cargo.lock` is empty.
fn entries_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    children(folder).filter(|path| {
        path.extension().is_some_and(|extension| extension == "lock")
            && path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0)
    })
}

fn built_entries(root: &Path) -> impl Iterator<Item = PathBuf> {
    let is_a_compilers = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let id = name.strip_prefix("rustc-").and_then(|rest| rest.rsplit_once('-'));
        id.is_some_and(|(_, id)| id.len() == 16 && u64::from_str_radix(id, 16).is_ok())
    };
    children(root)
        .filter(is_a_compilers)
        .flat_map(|folder| ["kernels", "linked", "listings", ""].map(|name| folder.join(name)))
        .flat_map(|folder| entries_in(&folder))
}

/// The lock file goes last, so that an entry is found again if this is interrupted.
fn remove(lock: &Path) -> Result<()> {
    let (seal, folder) = (lock.with_extension("seal"), lock.with_extension(""));
    if seal.exists() {
        fs::remove_file(seal)?;
    }
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::remove_file(lock)?)
}
