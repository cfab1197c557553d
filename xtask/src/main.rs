//! Set-up and developer commands.

mod alongside;
mod api;
mod bundle;
mod card;
mod compiler;
mod demo;
mod embedded;
mod install;
mod kernels;
mod peers;
mod ptx;
mod ptxas;
mod python;
mod shell;
mod test;
mod tools;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Set-up and developer commands of evt. Each installs what it needs into evt's per-user cache.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what building GPU kernels needs, for this checkout and for crates that use evt
    Setup,
    /// Empty evt's per-user cache: kernels, the GPU's libraries and installed tools
    CleanCache,
    /// Run the fp8_scaling example, on the GPU if there is one
    #[command(disable_help_flag = true)]
    Demo {
        /// The example's flags; --help lists them
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// Check formatting and lints, run the tests and check the kernels
    Test(test::Options),
    /// Assemble the prebuilt kernels, print their resources and fail on any that would be slow
    Kernels(kernels::Options),
    /// Run the GPU's tests on this machine's card, and time it beside cuBLASLt
    Card,
    /// Build the CUTLASS kernels that the benchmarks compare with
    Peers,
    /// Pack tests, examples and benchmarks for a GPU machine that has no Rust
    Bundle(bundle::Options),
    /// Build the wheels of the Python package and of its compiler into dist/, for every GPU unless EVT_ARCH names some
    Wheel(python::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Setup => tools::gpu_toolchain().and_then(|toolchain| toolchain.ensure_sysroot()),
        Task::CleanCache => tools::clean_cache(),
        Task::Demo { flags } => demo::run(&flags),
        Task::Test(options) => test::run(&options),
        Task::Kernels(options) => kernels::run(&options),
        Task::Card => card::run(),
        Task::Peers => peers::run(),
        Task::Bundle(options) => bundle::run(&options),
        Task::Wheel(options) => python::wheel(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
