//! The tests that need a GPU: ignored without one, run with one, and failed if one is required.
//!
//! The test harness fixes what is ignored when a program is compiled, which may be on another
//! machine. So each such test is marked as ignored, and a program that is to run them restarts
//! itself with `--include-ignored`.

use evt::{Gpu, Stream};

/// Declares the function inside it as a test that needs a GPU.
macro_rules! gpu_test {
    ($test:item) => {
        #[test]
        #[ignore = "needs a GPU"]
        $test
    };
}
pub(crate) use gpu_test;

/// A new stream of GPU 0, for a [`gpu_test`].
pub fn gpu() -> Stream {
    let gpu = Gpu::new(0).unwrap_or_else(|error| panic!("this test needs a GPU: {error}"));
    gpu.stream().expect("a stream")
}

// SAFETY: the loader calls each function in this section once, before `main` and after the standard
// library's own, which keeps the program's arguments.
#[cfg(target_os = "linux")]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = include_gpu_tests;

#[cfg(target_os = "linux")]
extern "C" fn include_gpu_tests() {
    use std::os::unix::process::CommandExt;
    use std::{env, process};

    if env::args_os().any(|flag| flag == "--include-ignored" || flag == "--ignored") {
        return;
    }
    let is_required = env::var_os("EVT_REQUIRE_GPU").is_some_and(|value| value == "1");
    // A GPU that cannot be opened is a failure, not a reason to skip.
    let is_absent =
        || matches!(Gpu::new(0), Err(evt::Error::NoDriver(_) | evt::Error::UnsupportedGpu(_)));
    if is_required || !is_absent() {
        let mut again = process::Command::new(env::current_exe().expect("this program's path"));
        let error = again.arg("--include-ignored").args(env::args_os().skip(1)).exec();
        panic!("cannot restart with the tests that need a GPU: {error}");
    }
}
