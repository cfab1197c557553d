//! The `api` step: the documentation builds without warnings, and the API is as listed and has all
//! that was released.

mod adapters;
mod released;

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use fs_err as fs;

use crate::shell::{self, Workspace, cargo, root};
use released::Released;

/// The packages that define something which users reach, and their libraries.
const PACKAGES: [(&str, &str); 7] = [
    ("evt-build", "evt_build"),
    ("evt-catalogue", "evt_catalogue"),
    ("evt-core", "evt_core"),
    ("evt-device", "evt_device"),
    ("evt-gemm", "evt"),
    ("evt-kernels", "evt_kernels"),
    ("evt-macros", "evt_macros"),
];
const UNSTABLE_RUSTDOC: &str = "xtask/unstable-rustdoc.sh";
const JSON_FLAGS: &str = "-Zunstable-options --output-format=json -Dwarnings";

/// A file that lists the API of some libraries.
struct Listing {
    file: &'static str,
    /// The libraries that users depend on, with commas between them.
    roots: &'static str,
    releases: &'static [Released],
}

const LISTINGS: [Listing; 2] = [
    Listing {
        file: "tests/api.txt",
        roots: "evt,evt_build",
        releases: &[Released {
            file: "tests/released/0.1.0/rust.txt",
            hash: "602ad1cba92cd9708ba43b9341b6b8b639dd68a8",
        }],
    },
    Listing {
        file: "adapters/api.txt",
        roots: "evt_candle,evt_cust",
        releases: &[Released {
            file: "tests/released/0.1.0/adapters.txt",
            hash: "e8c34e5569367c4105a6127366dc333597c3e010",
        }],
    },
];

/// Runs the step. With `EVT_SNAPSHOTS=overwrite` it renews the listings.
pub fn check(workspace: &Workspace) -> Result<()> {
    let mut doc = on_packages("doc --no-deps");
    doc.env_remove("CARGO_ENCODED_RUSTDOCFLAGS").env("RUSTDOCFLAGS", JSON_FLAGS);
    shell::run(doc.env("RUSTDOC", root().join(UNSTABLE_RUSTDOC)))?;
    let folder = workspace.target_dir().join("doc");
    adapters::document(&shell::build(&mut on_packages("check"))?, &folder)?;

    let libraries = PACKAGES.map(|(_, library)| library).into_iter();
    let libraries = libraries.chain(adapters::LIBRARIES.map(|(library, _)| library));
    let libraries = Vec::from_iter(libraries).join(",");
    LISTINGS.iter().try_for_each(|listing| {
        let mut list = cargo("run --quiet --package=evt-listing --");
        let offered = shell::capture(list.arg(&folder).args([&libraries, listing.roots]))?;
        listing.check(offered, &folder.join("api.txt"))
    })
}

fn on_packages(arguments: &str) -> Command {
    let mut command = cargo(arguments);
    // candle turns the last on, and its adapter's bounds need it.
    command.arg("--features=evt-gemm/convolution,evt-gemm/simulator,evt-gemm/tuning,cudarc/f16");
    command.args(PACKAGES.map(|(package, _)| format!("--package={package}")));
    command
}

impl Listing {
    fn check(&self, offered: String, scratch: &Path) -> Result<()> {
        let file = self.file;
        fs::write(scratch, &offered)?;
        self.releases.iter().try_for_each(|release| release.check(&offered))?;
        if env::var("EVT_SNAPSHOTS").is_ok_and(|value| value == "overwrite") {
            fs::write(root().join(file), offered)?;
        } else if offered != fs::read_to_string(root().join(file))? {
            // It only shows the change, so its own failure does not matter.
            let _ =
                Command::new("diff").current_dir(root()).args(["-u", file]).arg(scratch).status();
            bail!(
                "the public API differs from {file}; if you mean it to, read docs/stability.md \
                 and run `EVT_SNAPSHOTS=overwrite cargo xtask test api`"
            );
        }
        Ok(())
    }
}
