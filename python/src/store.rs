//! The cache of what was compiled on demand.
//!
//! An entry is one file, named for the SHA-256 of its key: the contents, and then the SHA-256 of the
//! key's and of them. So a folder of entries can be copied anywhere or be read-only, and a damaged
//! entry is just a missing one. Entries are renamed into place, and their times say when they were
//! last used. Failing to write one loses nothing but time.

use evt_build::internal::{Cache, ON_DEMAND, limit};
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Once;
use std::time::SystemTime;

type Hash = [u8; 32];

/// The contents under `key`. If there are none, one process has `make` give them while others wait.
pub(crate) fn ensure<E: From<anyhow::Error>>(
    key: &[&str],
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    let (key, limit) = (hash(key.iter().map(|part| part.as_bytes())), limit()?);
    let Ok(folder) = Cache::usual_root().map(|root| root.join(ON_DEMAND)) else { return make() };
    let path = folder.join(String::from_iter(key.map(|byte| format!("{byte:02x}"))));
    if let Some(contents) = read(&path, &key) {
        return Ok(contents);
    }
    let lock_path = path.with_extension("lock");
    let _lock = fs::create_dir_all(&folder).and_then(|()| lock(&lock_path));
    let made = read(&path, &key).map_or_else(
        || {
            let contents = make()?;
            if let Err(error) = write(&folder, &path, &key, &contents) {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    let folder = folder.display();
                    let remedy = "set EVT_CACHE_DIR to keep compiled kernels for other processes";
                    let _ =
                        writeln!(io::stderr(), "evt: cannot write to {folder} ({error}); {remedy}");
                });
            }
            let _ = trim(&folder, limit);
            Ok(contents)
        },
        Ok,
    );
    // Whoever then locks a new file of this name at worst compiles the same again.
    let _ = fs::remove_file(lock_path);
    made
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Hash {
    let add = |hasher: Sha256, part: &[u8]| {
        hasher.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
    };
    parts.into_iter().fold(Sha256::new(), add).finalize().into()
}

fn lock(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    file.lock().map(|()| file)
}

fn read(path: &Path, key: &Hash) -> Option<Vec<u8>> {
    let mut contents = fs::read(path).ok()?;
    let seal = contents.split_off(contents.len().checked_sub(size_of::<Hash>())?);
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    (seal == hash([key, &contents[..]])).then_some(contents)
}

fn write(folder: &Path, path: &Path, key: &Hash, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // Unlike a temporary file's, these permissions let a copy of the cache serve other users.
    let mut draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    draft.write_all(&[contents, &hash([key, contents])].concat())?;
    Ok(draft.persist(path).map(drop)?)
}

/// Removes the files that were used longest ago, until the rest take at most `limit` bytes.
fn trim(folder: &Path, limit: u64) -> io::Result<()> {
    let describe = |file: fs::DirEntry| {
        let facts = file.metadata().ok()?;
        Some((facts.modified().ok()?, facts.len(), file.path()))
    };
    let mut files = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(describe));
    files.sort();
    let mut total = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > limit {
            // Another process may have been first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
