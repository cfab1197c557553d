//! A tiny checkpoint of seeded random weights, and a run of the program on it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor, safetensors};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

pub const VOCABULARY: usize = 50;
pub const WIDTH: usize = 40;
pub const MLP_WIDTH: usize = 56;
pub const LAYERS: usize = 2;
pub const CONTEXT: usize = 300;
/// These two are far from the usual ones, so that ignoring either shows in the logits.
pub const ROPE_THETA: f64 = 300.0;
pub const EPSILON: f64 = 0.1;

pub struct Tiny {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub config: Value,
    pub tokenizer: Value,
    pub tensors: HashMap<String, Tensor>,
    pub weights_file: &'static str,
}

pub struct Generated {
    pub text: String,
    /// The prompt's, and then the new ones.
    pub tokens: Vec<u32>,
    /// A row for each new token.
    pub logits: Vec<Vec<f32>>,
}

impl Tiny {
    pub fn new(heads: usize, kv_heads: usize, head_size: usize) -> Result<Self> {
        let config = json!({
            "model_type": "llama",
            "vocab_size": VOCABULARY,
            "hidden_size": WIDTH,
            "intermediate_size": MLP_WIDTH,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": heads,
            "num_key_value_heads": kv_heads,
            "head_dim": head_size,
            "max_position_embeddings": CONTEXT,
            "rope_theta": ROPE_THETA,
            "rms_norm_eps": EPSILON,
        });
        // A token's text is its number. The last is one that the model lacks.
        let words: Map<_, _> = (0..=VOCABULARY).map(|id| (id.to_string(), json!(id))).collect();
        let tokenizer = json!({
            "pre_tokenizer": { "type": "WhitespaceSplit" },
            "model": { "type": "WordLevel", "vocab": words, "unk_token": "0" },
        });
        let tensors = random_weights(heads * head_size, kv_heads * head_size)?;
        let weights_file = "model.safetensors";
        Ok(Self { heads, kv_heads, head_size, config, tokenizer, tensors, weights_file })
    }

    /// If the program refuses, the error is what it said.
    pub fn generate(&self, prompt: &str, new_tokens: usize) -> Result<Generated> {
        let folder = TempDir::new()?;
        self.write(folder.path())?;
        let saved = folder.path().join("logits.safetensors");
        let output = Command::new(env!("CARGO_BIN_EXE_generate"))
            .arg(folder.path())
            .args([prompt, "--tokens", &new_tokens.to_string(), "--save-logits"])
            .arg(&saved)
            .output()?;
        let errors = String::from_utf8(output.stderr)?;
        assert!(matches!(output.status.code(), Some(0 | 1)), "it crashed: {errors}");
        ensure!(output.status.success(), errors);
        let saved = safetensors::load(saved, &Device::Cpu)?;
        let (tokens, logits) = (saved["tokens"].to_vec1()?, saved["logits"].to_vec2()?);
        Ok(Generated { text: String::from_utf8(output.stdout)?, tokens, logits })
    }

    fn write(&self, folder: &Path) -> Result<()> {
        fs::write(folder.join("config.json"), self.config.to_string())?;
        fs::write(folder.join("tokenizer.json"), self.tokenizer.to_string())?;
        Ok(safetensors::save(&self.tensors, folder.join(self.weights_file))?)
    }
}

fn random_weights(query_width: usize, key_width: usize) -> Result<HashMap<String, Tensor>> {
    let mut shapes = vec![
        ("model.embed_tokens".to_owned(), vec![VOCABULARY, WIDTH]),
        ("model.norm".to_owned(), vec![WIDTH]),
        ("lm_head".to_owned(), vec![VOCABULARY, WIDTH]),
    ];
    for layer in 0..LAYERS {
        let parts = [
            ("input_layernorm", vec![WIDTH]),
            ("self_attn.q_proj", vec![query_width, WIDTH]),
            ("self_attn.k_proj", vec![key_width, WIDTH]),
            ("self_attn.v_proj", vec![key_width, WIDTH]),
            ("self_attn.o_proj", vec![WIDTH, query_width]),
            ("post_attention_layernorm", vec![WIDTH]),
            ("mlp.gate_proj", vec![MLP_WIDTH, WIDTH]),
            ("mlp.up_proj", vec![MLP_WIDTH, WIDTH]),
            ("mlp.down_proj", vec![WIDTH, MLP_WIDTH]),
        ];
        shapes.extend(parts.map(|(part, shape)| (format!("model.layers.{layer}.{part}"), shape)));
    }
    let mut rng = StdRng::seed_from_u64(0);
    let random = |(name, shape): (String, Vec<usize>)| {
        let range = match shape[..] {
            // This keeps a product's results about as large as its inputs.
            [_, inputs] => -2.0 / (inputs as f32).sqrt()..2.0 / (inputs as f32).sqrt(),
            _ => 0.5..1.5,
        };
        let values = (0..shape.iter().product()).map(|_| rng.random_range(range.clone())).collect();
        let tensor = Tensor::from_vec(values, shape, &Device::Cpu)?.to_dtype(DType::BF16)?;
        Ok((format!("{name}.weight"), tensor))
    };
    shapes.into_iter().map(random).collect()
}
