//! Epilogues that take a softmax along each row.

use crate::functor::{Equal, NeverPanics, Select};
use crate::prelude::*;

/// In each row, D is the softmax of the k greatest of `alpha * acc + beta * C`, and zero elsewhere.
///
/// N is at most 256, and ties go to the lower column.
#[epilogue(LinCombTopKSoftmaxCol)]
#[non_exhaustive]
pub fn lin_comb_top_k_softmax_col<D: Element>(
    acc: AccFetch,
    /// The result.
    d: Out<D>,
    /// How many values of each row to keep.
    top: TopK,
    /// The product's factor.
    alpha: Option<Scalar>,
    /// The source matrix, of D's type.
    #[needs(beta)]
    #[unread_if_zero(beta)]
    c: Option<Src<D>>,
    /// C's factor.
    #[needs_unless_zero(c)]
    beta: Option<Scalar>,
    /// Their columns, greatest value first: M x k.
    #[columns(top)]
    indices: Option<PerRowListOut<i32, 8>>,
    /// Their softmax, in the same order: M x k.
    #[columns(top)]
    weights: Option<PerRowListOut<f32, 8>>,
) -> impl Epilogue {
    let logits = (acc * alpha.or_one()).add_scaled(c, beta.or_zero());
    TopKSoftmax::new(logits, top, indices, weights).store(d)
}

/// The columns of the k greatest of `alpha * acc + bias[n]` in each row, and their softmax: a
/// mixture of experts' router.
///
/// N is at most 256, and ties go to the lower column. The routine `choose_experts` takes more
/// experts and a greater k.
#[epilogue(TopKRouter)]
#[non_exhaustive]
pub fn top_k_router(
    acc: AccFetch,
    /// How many values of each row to keep.
    top: TopK,
    /// Their columns, greatest value first: M x k.
    #[columns(top)]
    indices: PerRowListOut<i32, 8>,
    /// Their softmax, in the same order: M x k.
    #[columns(top)]
    weights: PerRowListOut<f32, 8>,
    /// The product's factor.
    alpha: Option<Scalar>,
    /// Added to the scaled product.
    bias: Option<PerCol>,
) -> impl Epilogue {
    TopKSoftmax::new(acc.fma(alpha.or_one(), bias.or_zero()), top, indices, weights)
}

/// With `Z = alpha * acc + bias[n]`, which is never stored: `log_sum_exp[m] = ln Σ exp(Z)` and
/// `target_logit[m] = Z[m, targets[m]]`. Their difference is the row's cross-entropy loss.
///
/// Both are 0 in a row whose target is the ignore index. Any other target that is not a column
/// gives a logit of -∞.
#[epilogue(CrossEntropy)]
#[non_exhaustive]
pub fn cross_entropy(
    acc: AccFetch,
    /// Each row's class.
    targets: PerRow<AnyInt>,
    /// The logarithm of each row's softmax denominator.
    log_sum_exp: PerRowOut<LogSumExp>,
    /// The logit of each row's class.
    target_logit: PerRowOut<Max>,
    /// The target that marks a row to ignore; -100 unless given.
    ignore_index: Option<i32>,
    /// The product's factor.
    alpha: Option<Scalar>,
    /// Added to the scaled product.
    bias: Option<PerCol>,
) -> impl Epilogue {
    let ignored = Compute::new(Equal, (targets, ignore_index.unwrap_or(-100)));
    // An ignored row is replaced by one that is certain of class 0.
    let certain =
        ColIndex.apply(NeverPanics::<_>(|col: i32| if col == 0 { 0.0 } else { f32::NEG_INFINITY }));
    let z = Compute::new(Select, (ignored, certain, acc.fma(alpha.or_one(), bias.or_zero())));
    let is_target = Compute::new(Equal, (ColIndex, Compute::new(Select, (ignored, 0, targets))));
    Compute::new(Select, (is_target, z.reduce(log_sum_exp), f32::NEG_INFINITY)).reduce(target_logit)
}
