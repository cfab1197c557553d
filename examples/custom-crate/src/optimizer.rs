//! Takes steps of AdamW that are far under half of the weights' last place, beside the same in f64.

use crate::optimizer_kernel::{ADAMW, AdamW, Step};
use evt::prelude::*;

const TOKENS: usize = 24;
const OUTPUTS: usize = 96;
const INPUTS: usize = 64;
const STEPS: i32 = 50;

pub fn run(backend: &impl Backend) -> Result<(), evt::Error> {
    let counts = |len, period| (0..len).map(move |at: usize| (at * at % period) as f32);
    let dy = Vec::from_iter(counts(TOKENS * OUTPUTS, 5).map(bf16::from_f32));
    let x = Vec::from_iter(counts(TOKENS * INPUTS, 7).map(bf16::from_f32));
    let (dy_buffer, x_buffer) = (backend.upload(&dy)?, backend.upload(&x)?);
    let len = OUTPUTS * INPUTS;
    let mut weight = backend.upload(&vec![bf16::ONE; len])?;
    let (mut mean, mut variance) = (backend.zeros::<f32>(len)?, backend.zeros::<f32>(len)?);

    let (rate, decay, beta1, beta2) = (5e-4, 0.1, 0.9f32, 0.95f32);
    let mut expected_weight = 1.0;
    for steps in 1..=STEPS {
        let [correction1, correction2] = [beta1, beta2].map(|beta| 1.0 / (1.0 - beta.powi(steps)));
        let step = Step { rate, decay, epsilon: 1e-8, beta1, beta2, correction1, correction2 };
        let arguments = AdamW::new(
            weight.matrix_mut(OUTPUTS, INPUTS),
            mean.matrix_mut(OUTPUTS, INPUTS),
            variance.matrix_mut(OUTPUTS, INPUTS),
            step,
            steps as u64,
        );
        let (dy, x) = (dy_buffer.matrix(TOKENS, OUTPUTS), x_buffer.matrix(TOKENS, INPUTS));
        ADAMW.run(backend, dy.t(), x.t(), arguments)?;
        // A gradient that is positive and never changes moves each weight by the rate.
        expected_weight -= f64::from(rate) * (f64::from(decay) * expected_weight + 1.0);
    }

    let (mean, variance) = (backend.download(&mean)?, backend.download(&variance)?);
    for at in 0..len {
        let term = |t: usize| {
            dy[t * OUTPUTS + at / INPUTS].to_f64() * x[t * INPUTS + at % INPUTS].to_f64()
        };
        let gradient: f64 = (0..TOKENS).map(term).sum();
        for (found, value, beta) in
            [(mean[at], gradient, beta1), (variance[at], gradient * gradient, beta2)]
        {
            let expected = value * (1.0 - f64::from(beta).powi(STEPS));
            let error = (f64::from(found) / expected - 1.0).abs();
            assert!(error < 1e-5, "a moment of weight {at} is {found}, and should be {expected}");
        }
    }
    let weights = backend.download(&weight)?;
    let average = weights.iter().map(|weight| weight.to_f64()).sum::<f64>() / len as f64;
    assert!((average - expected_weight).abs() < 5e-4, "the weights are about {average}");
    println!("adamw: the weights are {average:.4} on average, and {expected_weight:.4} in f64");
    Ok(())
}
