//! What the test programs share: one body for every back end, guarded buffers, and f64 references.
#![allow(dead_code, unused_imports, unused_macros, reason = "each program uses a part")]

mod case;
mod matrix;
mod placed;

pub use case::{Case, Groups, Line, SourceAt};
pub use matrix::{Matrix, Random, round};
pub use placed::{Layout, Place, Placed};

use evt::{Error, Gpu, Stream, simulator::Simulator};
use std::io::Write;

/// A test's result.
pub type Outcome = Result<(), Error>;

/// For each `fn name(on: &impl Backend) -> Outcome`, declares the tests `name::cpu`,
/// `name::simulator` and `name::gpu`.
macro_rules! on_every_backend {
    ($($name:ident),* $(,)?) => { $($crate::support::on_backends!($name: cpu simulator gpu);)* };
}

/// As [`on_every_backend`], for the back ends that are listed: `on_backends!(name: cpu gpu)`.
macro_rules! on_backends {
    (@cpu $name:ident) => { super::$name(&evt::Cpu) };
    (@simulator $name:ident) => { super::$name(&$crate::support::simulator()) };
    (@gpu $name:ident) => { $crate::support::gpu().map_or(Ok(()), |on| super::$name(&on)) };
    ($name:ident: $($backend:ident)*) => {
        mod $name {$(
            #[test]
            fn $backend() -> $crate::support::Outcome {
                $crate::support::on_backends!(@$backend $name)
            }
        )*}
    };
}

pub(crate) use {on_backends, on_every_backend};

fn test_name() -> String {
    std::thread::current().name().unwrap_or("a test").to_owned()
}

/// A seed that is fixed for each test. Setting `EVT_SEED` to a number gives every test another.
pub fn seed() -> u64 {
    let start = std::env::var("EVT_SEED").map_or(0, |text| text.parse().expect("EVT_SEED"));
    test_name().bytes().fold(start, |hash: u64, byte| hash.wrapping_mul(31) ^ u64::from(byte))
}

/// A simulated GPU that is large enough for any cluster.
pub fn simulator() -> Simulator {
    Simulator::new(seed()).sms(8)
}

/// A new stream of GPU 0. Without one the test is skipped, or fails if `EVT_REQUIRE_GPU=1`.
pub fn gpu() -> Option<Stream> {
    match Gpu::new(0) {
        Ok(gpu) => Some(gpu.stream().expect("a stream")),
        Err(error) => {
            let required = std::env::var("EVT_REQUIRE_GPU").is_ok_and(|value| value == "1");
            assert!(!required, "EVT_REQUIRE_GPU is set, but: {error}");
            // `eprintln!` would be captured, and hidden when the test passes.
            let line = format!("skipped {}: it needs a Hopper GPU\n", test_name());
            std::io::stderr().write_all(line.as_bytes()).expect("writing to stderr");
            None
        }
    }
}
