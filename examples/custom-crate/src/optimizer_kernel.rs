//! AdamW in the epilogue of a weight's gradient, which is then never stored.

use evt::functor::RoundStochastic;
use evt::prelude::*;

/// The settings of one step.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Step {
    pub rate: f32,
    pub decay: f32,
    pub epsilon: f32,
    /// How much of each moment is kept.
    pub beta1: f32,
    pub beta2: f32,
    /// For each, `1 / (1 - beta ^ steps)`.
    pub correction1: f32,
    pub correction2: f32,
}

/// Of the weight and its two moments: the next weight.
impl Functor<(f32, f32, f32)> for Step {
    type Output = f32;

    #[inline(always)]
    fn call(&self, (weight, mean, variance): (f32, f32, f32)) -> f32 {
        let deviation = math::sqrt(variance * self.correction2) + self.epsilon;
        weight
            - self.rate * (self.decay * weight + mean * self.correction1 * math::recip(deviation))
    }
}

/// The weight has no copy in `f32`. It is rounded up or down at random, so that steps too small for its
/// precision still add up.
#[epilogue(AdamW)]
pub fn adamw(
    acc: AccFetch,
    weight: InOut<bf16>,
    mean: InOut<f32>,
    variance: InOut<f32>,
    step: Step,
    seed: Seed,
) -> impl Epilogue {
    let first = (mean.load() * step.beta1 + acc * (1.0 - step.beta1)).store(mean);
    let second = (variance.load() * step.beta2 + acc * acc * (1.0 - step.beta2)).store(variance);
    let exact = Compute::new(step, (weight.load(), first, second));
    Compute::new(RoundStochastic::to::<bf16>(), (exact, Uniform::<Full>::new(seed, 0)))
        .store(weight)
}

evt::kernels! {
    /// [`AdamW`] after `dYᵀ X`.
    pub ADAMW: AdamW, inputs = (bf16, bf16), tiles = [(128, 128)];
}
