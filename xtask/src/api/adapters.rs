//! rustdoc's JSON of the adapters, without building what they adapt.
//!
//! candle takes minutes to compile, and its `cuda` feature and cust need a CUDA toolkit. rustdoc
//! skips the bodies of functions, so a crate that only has their names stands in for them all.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use evt_build::internal::Artifacts;

use crate::shell::{self, root};

/// Each adapter's library and its folder.
pub const LIBRARIES: [(&str, &str); 2] = [("evt_candle", "candle"), ("evt_cust", "cust")];
const ADAPTED: [&str; 3] = ["candle_core", "cust", "float8"];

/// Writes the JSON into `folder`. `checked` holds evt and its dependencies.
pub fn document(checked: &Artifacts, folder: &Path) -> Result<()> {
    let stand_in = folder.join("libadapted.rmeta");
    shell::run(
        Command::new("rustc")
            .args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "-o"])
            .args([&stand_in, &root().join("adapters/adapted.rs")]),
    )?;
    for (library, source) in LIBRARIES {
        let mut rustdoc = Command::new(root().join(super::UNSTABLE_RUSTDOC));
        rustdoc.args(["--edition=2024", "--cfg=feature=\"cuda\"", "--crate-name", library]);
        rustdoc.args(super::JSON_FLAGS.split(' ')).arg("--out-dir").arg(folder);
        rustdoc.args(ADAPTED.map(|name| format!("--extern={name}={}", stand_in.display())));
        for name in ["evt", "bytemuck"] {
            checked.link(&mut rustdoc, name, name);
        }
        shell::run(rustdoc.arg(root().join("adapters").join(source).join("src/lib.rs")))?;
    }
    Ok(())
}
