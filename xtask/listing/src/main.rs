//! `evt-listing FOLDER LIBRARIES ROOTS` prints all that can be reached from some of the libraries
//! whose rustdoc JSON is in the folder. Commas separate the names.

mod listing;

use std::env;
use std::path::Path;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let [_, folder, libraries, roots] = &Vec::from_iter(env::args())[..] else {
        bail!("usage: evt-listing FOLDER LIBRARIES ROOTS");
    };
    let crates = listing::Crates::read(Path::new(folder), &Vec::from_iter(libraries.split(',')))?;
    print!("{}", crates.list(&Vec::from_iter(roots.split(',')))?);
    Ok(())
}
