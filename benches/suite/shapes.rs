//! Problem sizes, and the named sets of them that the suite runs.

use std::fmt;
use std::str::FromStr;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

/// A is `[m, k]`, B is `[n, k]` and D is `[m, n]`, each packed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Shape {
    /// Keeps every extent within the peers' `int`, and every product of two within `usize`.
    const MAX_EXTENT: usize = 1 << 24;

    pub fn flops(self) -> f64 {
        2.0 * self.m as f64 * self.n as f64 * self.k as f64
    }

    /// Shapes without end, whose sides are multiples of `unit` from 32 to 32768, even in their logarithm.
    pub fn random(seed: u64, unit: usize) -> impl Iterator<Item = Self> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut side =
            move || (f64::exp2(rng.random_range(5.0..15.0)) as usize).next_multiple_of(unit);
        std::iter::repeat_with(move || Self { m: side(), n: side(), k: side() })
    }

    /// Shapes to fit to, which differ from case to case. In turn they are as models have them, ragged in
    /// multiples of `unit`, and of many waves, which a card runs at its power limit. The largest take too long.
    pub fn for_training(case: &str, unit: usize) -> impl Iterator<Item = Self> {
        let seed = case.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(31) ^ u64::from(byte));
        let of_models = Self::random(seed, unit).map(|Self { m, n, k }| Self {
            m: if m < 512 { (m * m / 1024).next_multiple_of(8) } else { m.next_multiple_of(128) },
            n: (32 * n.isqrt() + n / 2).next_multiple_of(128),
            k: (32 * k.isqrt() + k / 2).next_multiple_of(128),
        });
        let large = Self::random(seed.rotate_left(32), unit).map(move |Self { m, n, k }| {
            let side = |x: usize| (100 * x.isqrt()).next_multiple_of(unit.max(64));
            Self { m: side(m), n: side(n), k: side(k) }
        });
        let in_turn = itertools::izip!(of_models, Self::random(!seed, unit), large);
        in_turn.flat_map(<[Self; 3]>::from).filter(|shape| shape.flops() < 2e12)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}x{}x{}", self.m, self.n, self.k))
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let extent = |part: &str| part.parse().ok().filter(|x| (1..=Self::MAX_EXTENT).contains(x));
        match text.split('x').map(extent).collect::<Vec<_>>()[..] {
            [Some(m), Some(n), Some(k)] => Ok(Self { m, n, k }),
            _ => Err(format!("expected MxNxK, each from 1 to {}", Self::MAX_EXTENT)),
        }
    }
}

/// The size of a result. Another program's may be of a kind that the suite does not run.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "a shape is a string, or has just `m`, `n` and `k`")]
pub enum Size {
    Dense(Shape),
    /// Such as `8x2048x4096x7168 uneven`.
    Named(String),
}

impl Size {
    /// `None` unless a name begins with its extents.
    pub fn flops(&self) -> Option<f64> {
        match self {
            Self::Dense(shape) => Some(shape.flops()),
            Self::Named(name) => {
                let extents = name.split(' ').next()?.split('x').map(|x| x.parse::<f64>().ok());
                Some(2.0 * extents.product::<Option<f64>>()?)
            }
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dense(shape) => shape.fmt(f),
            Self::Named(name) => f.pad(name),
        }
    }
}

/// A named list of shapes.
#[derive(Clone, Copy)]
pub enum Set {
    /// Training and prefill, bound by the tensor cores.
    Dense,
    /// A few rows against large weights, bound by memory.
    Decode,
    /// The first layer of gated MLPs.
    Gated,
    /// Products of a few microseconds.
    Small,
    /// Weight gradients of narrow layers, with fewer tiles than multiprocessors.
    LongK,
    /// Any sides that are multiples of 8. The cost model is never fitted to these.
    Random,
    /// Layers of other models, from decode to training. The cost model is never fitted to these.
    HeldOut,
}

impl Set {
    pub fn shapes(self) -> Vec<Shape> {
        let extents = match self {
            Self::Dense => vec![
                [4096, 4096, 4096],
                [8192, 8192, 8192],
                [8192, 14336, 4096],
                [8192, 8192, 1024],
                [2048, 6144, 4096],
                [4096, 4096, 14336],
                [4097, 2112, 7168],
                [1024, 4096, 4096],
            ],
            Self::Decode => [(6144, 4096), (4096, 14336), (28672, 4096)]
                .into_iter()
                .flat_map(|(n, k)| [1, 16, 64, 128, 256].map(|m| [m, n, k]))
                .collect(),
            Self::Gated => vec![
                [8192, 28672, 4096],
                [4096, 4096, 7168],
                [4096, 7168, 2048],
                [16384, 1536, 2048],
            ],
            Self::Small => vec![
                [512, 512, 512],
                [1024, 1024, 1024],
                [2048, 768, 768],
                [640, 2560, 640],
                [8192, 64, 4096],
                [256, 256, 16384],
            ],
            Self::LongK => vec![
                [384, 1536, 163840],
                [96, 384, 802816],
                [256, 256, 262144],
                [128, 128, 1638400],
            ],
            Self::Random => return Shape::random(0, 8).take(200).collect(),
            Self::HeldOut => vec![
                [3, 5120, 5120],
                [8, 13824, 5120],
                [24, 3584, 18944],
                [48, 10240, 8192],
                [96, 7168, 2048],
                [192, 18432, 7168],
                [320, 5120, 13824],
                [512, 2560, 10240],
                [640, 12288, 3072],
                [777, 4608, 3584],
                [1000, 1024, 8192],
                [1280, 1280, 1280],
                [1536, 11008, 4096],
                [2048, 2048, 512],
                [2500, 3072, 12288],
                [3072, 9216, 3072],
                [5000, 5120, 1536],
                [6144, 768, 3072],
                [7000, 7680, 2560],
                [12288, 2304, 768],
            ],
        };
        extents.into_iter().map(|[m, n, k]| Shape { m, n, k }).collect()
    }
}
