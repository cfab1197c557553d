//! Causal attention in candle's own operations. It is in `f32`, as candle cannot multiply `bf16`
//! matrices on the CPU.

use std::ops::Range;

use candle_core::{D, DType, Device, Result, Tensor};

use crate::config::Config;

/// One layer's keys and values so far, as heads x tokens x head size: the keys' heads come first.
#[derive(Default)]
pub struct KvCache(Option<Tensor>);

impl KvCache {
    /// Keeps the new tokens' keys and values, and returns a row in `bf16` for each new token.
    pub fn attend(&mut self, qkv: &Tensor, mask: &Tensor, config: &Config) -> Result<Tensor> {
        let (heads, kv_heads) = (config.num_attention_heads, config.key_value_heads());
        let (tokens, head_size) = (qkv.dim(0)?, config.head_size());
        let by_head =
            qkv.to_dtype(DType::F32)?.reshape((tokens, (), head_size))?.transpose(0, 1)?;
        let cached = self.append(by_head.narrow(0, heads, 2 * kv_heads)?.contiguous()?)?;
        let (keys, values) =
            (cached.narrow(0, 0, kv_heads)?, cached.narrow(0, kv_heads, kv_heads)?);

        // The heads that share keys are neighbours. As rows of one matrix, they need no copies of them.
        let rows = heads / kv_heads * tokens;
        let queries = by_head.narrow(0, 0, heads)?.reshape((kv_heads, rows, head_size))?;
        let scores = (queries.matmul(&keys.t()?)? / (head_size as f64).sqrt())?;
        let shares = softmax(&scores.reshape((heads, tokens, ()))?.broadcast_add(mask)?)?;
        let attended = shares.reshape((kv_heads, rows, ()))?.matmul(&values)?;

        let by_token = attended.reshape((heads, tokens, head_size))?.transpose(0, 1)?;
        by_token.reshape((tokens, heads * head_size))?.to_dtype(DType::BF16)
    }

    fn append(&mut self, new: Tensor) -> Result<&Tensor> {
        let all = match &self.0 {
            Some(earlier) => Tensor::cat(&[earlier, &new], 1)?,
            None => new,
        };
        Ok(self.0.insert(all))
    }
}

/// What to add to the scores of the tokens at `positions`, so that none sees a later one.
pub fn causal_mask(positions: Range<usize>, device: &Device) -> Result<Tensor> {
    let (queries, keys) = (positions.len(), positions.end);
    let row = |query| (0..keys).map(move |key| if key > query { f32::NEG_INFINITY } else { 0.0 });
    Tensor::from_vec(positions.flat_map(row).collect(), (queries, keys), device)
}

fn softmax(scores: &Tensor) -> Result<Tensor> {
    let powers = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?.exp()?;
    powers.broadcast_div(&powers.sum_keepdim(D::Minus1)?)
}
