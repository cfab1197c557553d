//! Matrices that are read and written.

use evt::prelude::*;

/// More fields than a slot has words of its own.
#[derive(Clone, Copy, Parameter)]
#[allow(missing_docs, reason = "the fields are AdamW's")]
pub struct AdamStep {
    pub rate: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub epsilon: f32,
    pub decay: f32,
    pub maximize: bool,
    pub step: i32,
}

/// AdamW on the product as the gradient. `total` gains the old `w`, which is read after its store.
#[epilogue(Adam)]
pub fn adam(
    acc: AccFetch,
    w: InOut<f32>,
    m: InOut<bf16>,
    v: InOut<f32>,
    with: AdamStep,
    total: Option<InOut<f16>>,
) -> impl Epilogue {
    let AdamStep { rate, beta1, beta2, epsilon, decay, maximize, step } = with;
    let (old, sum) = (w.load(), total.as_ref().map(InOut::load).or_zero());
    let gradient = acc * if maximize { -1.0 } else { 1.0 };
    let m = (m.load() * beta1 + gradient * (1.0 - beta1)).store(m) / (1.0 - beta1.powi(step));
    let v = (v.load() * beta2 + gradient * gradient * (1.0 - beta2)).store(v);
    let spread = (v / (1.0 - beta2.powi(step))).apply(functor::Sqrt) + epsilon;
    ((old * (1.0 - rate * decay) - m / spread * rate).store(w), (sum + old).store(total))
}
