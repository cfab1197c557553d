//! Stamps the module with what a compiler's package must have been built from.

use std::env;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    let version = Command::new(env::var("RUSTC")?).arg("-vV").output()?.stdout;
    let (stamp, files) = evt_build::internal::stamp(&String::from_utf8(version)?)?;
    for file in files {
        println!("cargo::rerun-if-changed={}", file.display());
    }
    println!("cargo::rustc-env=EVT_STAMP={stamp}");
    Ok(())
}
