//! Llama's forward pass: four of evt's launches in each layer, and one for the head.

use anyhow::{Context, Result};
use candle_core::Tensor;
use evt::Backend;
use evt_candle::Space;

use crate::attention::{KvCache, causal_mask};
use crate::config::Config;
use crate::products::{self, Residual};
use crate::weights::Weights;

/// The most tokens in one pass. Attention's scores would otherwise grow as the prompt's square.
const CHUNK: usize = 256;

/// A model, with what it remembers of the text so far.
pub struct Model<'a> {
    config: &'a Config,
    weights: Weights,
    cos_sin: Tensor,
    /// One for each layer.
    caches: Vec<KvCache>,
    tokens_read: usize,
}

impl<'a> Model<'a> {
    pub fn new(config: &'a Config, weights: Weights, most_tokens: usize) -> Result<Self> {
        let cos_sin = products::rope_table(config, most_tokens, weights.embeddings.device())?;
        let caches = weights.layers.iter().map(|_| KvCache::default()).collect();
        Ok(Self { config, weights, cos_sin, caches, tokens_read: 0 })
    }

    pub fn tokens_read(&self) -> usize {
        self.tokens_read
    }

    /// Adds `tokens` to the text, and returns the logits of the token that follows them.
    pub fn read(&mut self, on: &impl Backend<Space: Space>, tokens: &[u32]) -> Result<Tensor> {
        let mut last = None;
        for chunk in tokens.chunks(CHUNK) {
            last = Some(self.layers(on, chunk)?);
        }
        let residual = last.context("there are no tokens to read")?;
        products::last_logits(on, &residual, &self.weights.head, self.config)
    }

    fn layers(&mut self, on: &impl Backend<Space: Space>, tokens: &[u32]) -> Result<Residual> {
        let Self { config, weights, cos_sin, caches, tokens_read } = self;
        let device = weights.embeddings.device();
        let (start, end) = (*tokens_read, *tokens_read + tokens.len());
        let positions = Tensor::arange(start as i64, end as i64, device)?;
        let mask = causal_mask(start..end, device)?;

        let embedded = weights.embeddings.embedding(&Tensor::new(tokens, device)?)?;
        let mut residual = Residual::new(embedded, &weights.layers[0].attention_norm)?;
        for (index, (layer, cache)) in weights.layers.iter().zip(caches).enumerate() {
            let qkv =
                products::rotated_qkv(on, &residual, &layer.qkv, cos_sin, &positions, config)?;
            let attended = cache.attend(&qkv, &mask, config)?;
            residual = residual.add(on, &attended, &layer.attention_output, &layer.mlp_norm)?;

            let hidden = products::swiglu(on, &residual, &layer.gate_up, config)?;
            // This launch begins the norm that follows it, which is no longer this layer's.
            let next_layer = weights.layers.get(index + 1);
            let next_norm = next_layer.map_or(&weights.head_norm, |next| &next.attention_norm);
            residual = residual.add(on, &hidden, &layer.down, next_norm)?;
        }
        *tokens_read = end;
        Ok(residual)
    }
}
