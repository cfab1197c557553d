//! One body for every back end, and seeds.

use evt::{Error, simulator::Simulator};

/// A test's result.
pub type Outcome = Result<(), Error>;

/// For each `fn name(on: &impl Backend) -> Outcome`, declares the tests `name::cpu`,
/// `name::simulator` and `name::gpu`.
macro_rules! on_every_backend {
    ($($name:ident),* $(,)?) => { $($crate::support::on_backends!($name: cpu simulator gpu);)* };
}

/// As [`on_every_backend`], for the back ends that are listed: `on_backends!(name: cpu gpu)`.
macro_rules! on_backends {
    (@cpu $name:ident) => {
        #[test]
        fn cpu() -> $crate::support::Outcome { super::$name(&evt::Cpu) }
    };
    (@simulator $name:ident) => {
        #[test]
        fn simulator() -> $crate::support::Outcome { super::$name(&$crate::support::simulator()) }
    };
    (@gpu $name:ident) => {
        $crate::support::gpu_test! {
            fn gpu() -> $crate::support::Outcome { super::$name(&$crate::support::gpu()) }
        }
    };
    ($name:ident: $($backend:ident)*) => {
        mod $name { $($crate::support::on_backends!(@$backend $name);)* }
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

/// How many times the usual number of cases a random test draws: `EVT_ROUNDS`, or 1.
pub fn rounds() -> usize {
    std::env::var("EVT_ROUNDS").map_or(1, |text| text.parse().expect("EVT_ROUNDS"))
}

/// A simulated GPU that is large enough for any cluster.
pub fn simulator() -> Simulator {
    Simulator::new(seed()).sms(8)
}
