//! Runs this crate's own kernels and a prebuilt one, on the GPU if there is one, and checks every
//! element.

mod flagship;
mod kernels;
mod optimizer;
mod optimizer_kernel;

use evt::prelude::*;
use kernels::{CLIPPED, Clipped, SCORES, Scores, SoftClip};

const M: usize = 200;
const N: usize = 328;
const K: usize = 96;
const CAP: f32 = 30.0;

fn main() -> Result<(), evt::Error> {
    match Gpu::new(0) {
        Ok(gpu) => {
            println!("running on {}", gpu.name());
            run(&gpu.stream()?)
        }
        Err(reason) if std::env::var("EVT_REQUIRE_GPU").is_ok_and(|value| value == "1") => {
            Err(reason)
        }
        Err(reason) => {
            println!("running on the CPU ({reason})");
            run(&Cpu)
        }
    }
}

fn run(backend: &impl Backend) -> Result<(), evt::Error> {
    let (a, b) = (integers::<bf16>(M, 11), integers::<bf16>(N, 13));
    let bias: Vec<f32> = (0..N).map(|n| -(n as f32)).collect();

    let (a_buffer, b_buffer) = (backend.upload(&a)?, backend.upload(&b)?);
    let bias_buffer = backend.upload(&bias)?;
    let (mut d, mut peak) = (backend.zeros::<f32>(M * N)?, backend.zeros::<f32>(1)?);
    let clip = SoftClip { cap: CAP };
    let arguments = Clipped::new(bias_buffer.vector(), clip, d.matrix_mut(M, N), peak.vector_mut());
    CLIPPED.run(backend, a_buffer.matrix(M, K), b_buffer.matrix(N, K), arguments)?;
    let (clipped, peak) = (backend.download(&d)?, backend.download(&peak)?[0]);

    let mut expected_peak = 0.0_f64;
    for (at, &found) in clipped.iter().enumerate() {
        let (m, n) = (at / N, at % N);
        let z = product(&a, &b, m, n) + f64::from(bias[n]);
        let expected = z / (1.0 + z.abs() / f64::from(CAP));
        let error = (f64::from(found) - expected).abs();
        assert!(error < 1e-5, "D[{m}, {n}] is {found}, and should be {expected}");
        expected_peak = expected_peak.max(z.abs());
    }
    assert_eq!(f64::from(peak), expected_peak, "the peak is wrong");
    println!("clipped: all {M} x {N} elements are right, and so is the peak of {peak}");

    let arguments = Scores::new(0.125, d.matrix_mut(M, N));
    SCORES.run(backend, a_buffer.matrix(M, K), b_buffer.matrix(N, K), arguments)?;
    for (at, found) in backend.download(&d)?.into_iter().enumerate() {
        let (m, n) = (at / N, at % N);
        let expected = if n > m { f64::NEG_INFINITY } else { 0.125 * product(&a, &b, m, n) };
        assert_eq!(f64::from(found), expected, "score [{m}, {n}] is wrong");
    }
    println!("scores: all {M} x {N} elements are right");

    optimizer::run(backend)?;
    flagship::run(backend)
}

/// `rows` rows of K small integers, which make a product exact.
fn integers<T: Element>(rows: usize, period: usize) -> Vec<T> {
    (0..rows * K).map(|at| T::from_f32((at * at % period) as f32 - 4.0)).collect()
}

/// An element of `A Bᵀ`.
fn product<T: Element>(a: &[T], b: &[T], m: usize, n: usize) -> f64 {
    (0..K).map(|k| f64::from(a[m * K + k].to_f32() * b[n * K + k].to_f32())).sum()
}
