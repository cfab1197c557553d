//! Closures that would panic past the edge, and the methods of `f32`.

use evt::prelude::*;

/// Divides by an integer operand of each kind, on both sides of a gate.
#[epilogue(Quotients)]
pub fn quotients(
    acc: AccFetch<i32>,
    order: Gate,
    rows: PerRow<i32>,
    cols: PerCol<i32>,
    wide: In<i8>,
    half_cols: PerCol<i32, Half>,
    half: In<bf16, Half>,
    m: i32,
    n: i32,
    d: Out<i32, Half>,
) -> impl Epilogue {
    let before = move |acc: i32, row: i32, col: i32, wide: i32, at_m: i32, at_n: i32| {
        1000 / (acc * row * col * (m - at_m) * (n - at_n)) + 1000 / wide + 3000
    };
    let gated = Compute::new(before, (acc, rows, cols, wide, RowIndex, ColIndex))
        .gated(order, |gate: i32, up: i32| 1000 * gate / up);
    Compute::new(|x: i32, by: i32, half: f32| x / by / half as i32, (gated, half_cols, half))
        .store(d)
}

type Exact = fn(f64, f64) -> f64;

/// Declares `method`, and the list of its cases.
macro_rules! methods {
    (|$x:ident, $y:ident| $($value:expr,)*) => {
        /// What [`Methods`] computes, each as its source and as a function of `f64`.
        #[cfg(not(target_arch = "nvptx64"))]
        pub const METHODS: &[(&str, Exact)] =
            &[$((stringify!($value), |$x, $y| { let _ = $y; $value })),*];

        #[inline(always)]
        fn method(mut which: i32, $x: f32, $y: f32) -> f32 {
            $(
                if which == 0 {
                    return $value;
                }
                which -= 1;
            )*
            which as f32
        }
    };
}

methods! {
    |x, y| x % y, x % 3.0, x % 1.0, x % 0.5, x.rem_euclid(y), x.round(), x.ceil(), x.trunc(),
    x.fract(), x.powi(-3), x.powf(y), x.sin(), x.cos(), x.tan(), x.ln_1p(), x.exp_m1(), x.log10(),
    x.cbrt(), x.hypot(y), x.atan2(y), x.asin(), x.sinh(), x.atan(),
}

/// One of those in each batch. Of scalars, it is compiled once and not for each element.
#[epilogue(Methods)]
pub fn methods(which: Scalar<i32>, x: Scalar, y: Scalar, d: Out<f32>) -> impl Epilogue {
    Compute::new(method, (which, x, y)).store(d)
}
