//! A checkpoint's tensors, in `bf16` and arranged as the products read them.
//!
//! A linear layer's weight has a row for each output, which is how evt takes B.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Device, Tensor};

use crate::config::Config;

pub struct Weights {
    pub embeddings: Tensor,
    pub layers: Vec<Layer>,
    pub head_norm: Tensor,
    pub head: Tensor,
}

pub struct Layer {
    pub attention_norm: Tensor,
    /// The queries' rows, then the keys' and the values'.
    pub qkv: Tensor,
    pub attention_output: Tensor,
    pub mlp_norm: Tensor,
    /// The gates' rows, then the ups'.
    pub gate_up: Tensor,
    pub down: Tensor,
}

impl Weights {
    pub fn new(tensors: HashMap<String, Tensor>, config: &Config, device: &Device) -> Result<Self> {
        let mut unused = Unused { tensors, device };
        let (vocabulary, width) = (config.vocab_size, config.hidden_size);
        let embeddings = unused.take("model.embed_tokens.weight", &[vocabulary, width])?;
        let layers = (0..config.num_hidden_layers)
            .map(|index| Layer::new(&mut unused, index, config))
            .collect::<Result<_>>()?;
        let head_norm = unused.take("model.norm.weight", &[width])?;
        let head = if config.tie_word_embeddings && !unused.tensors.contains_key("lm_head.weight") {
            embeddings.clone()
        } else {
            unused.take("lm_head.weight", &[vocabulary, width])?
        };
        unused.refuse_any_left()?;
        Ok(Self { embeddings, layers, head_norm, head })
    }
}

impl Layer {
    fn new(unused: &mut Unused, index: usize, config: &Config) -> Result<Self> {
        let mut take = |name: &str, shape: &[usize]| {
            unused.take(&format!("model.layers.{index}.{name}.weight"), shape)
        };
        let (width, mlp_width) = (config.hidden_size, config.intermediate_size);
        let queries = take("self_attn.q_proj", &[config.query_width(), width])?;
        let keys = take("self_attn.k_proj", &[config.key_width(), width])?;
        let values = take("self_attn.v_proj", &[config.key_width(), width])?;
        let gates = take("mlp.gate_proj", &[mlp_width, width])?;
        let ups = take("mlp.up_proj", &[mlp_width, width])?;
        Ok(Self {
            attention_norm: take("input_layernorm", &[width])?,
            qkv: Tensor::cat(&[queries, keys, values], 0)?,
            attention_output: take("self_attn.o_proj", &[width, config.query_width()])?,
            mlp_norm: take("post_attention_layernorm", &[width])?,
            gate_up: Tensor::cat(&[gates, ups], 0)?,
            down: take("mlp.down_proj", &[width, mlp_width])?,
        })
    }
}

/// The tensors that have no place in the model yet.
struct Unused<'a> {
    tensors: HashMap<String, Tensor>,
    device: &'a Device,
}

impl Unused<'_> {
    fn take(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor =
            self.tensors.remove(name).with_context(|| format!("the weights lack {name}"))?;
        let (found, dtype) = (tensor.dims(), tensor.dtype());
        ensure!(found == shape, "{name} has the shape {found:?}, but config.json gives {shape:?}");
        ensure!(
            matches!(dtype, DType::BF16 | DType::F16 | DType::F32),
            "{name} is {dtype:?}, and only BF16, F16 and F32 are supported"
        );
        Ok(tensor.to_dtype(DType::BF16)?.to_device(self.device)?)
    }

    /// One that is left, such as a bias or a scale, belongs to a formula other than this one.
    fn refuse_any_left(self) -> Result<()> {
        // Older checkpoints store RoPE's frequencies, which follow from the config.
        let left = self.tensors.keys().filter(|name| !name.ends_with("rotary_emb.inv_freq"));
        if let Some(name) = left.min() {
            bail!("the weights include {name}, which a plain Llama of this config does not have");
        }
        Ok(())
    }
}
