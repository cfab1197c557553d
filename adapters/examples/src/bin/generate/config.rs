//! A model's sizes from `config.json`, and the settings that this example refuses.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

/// Those for which `Prebuilt` has a `RotaryEmbedding` of the whole head.
const HEAD_SIZES: [usize; 2] = [64, 128];
/// Far above any model's, and low enough that the columns of a product fit in 32 bits.
const LARGEST_SIZE: usize = 1 << 20;
/// What transformers takes where a config has none.
const DEFAULT_ROPE_THETA: f64 = 10_000.0;

/// The fields have the file's names.
#[derive(Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rope_theta: Option<f64>,
    /// Where transformers 5 writes `rope_theta`.
    rope_parameters: Option<RopeParameters>,
    eos_token_id: Option<EndTokens>,
}

#[derive(Deserialize)]
struct RopeParameters {
    rope_theta: f64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum EndTokens {
    One(u32),
    Several(Vec<u32>),
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        // Another architecture names its sizes differently, so this goes before reading them.
        refuse_other_formulas(&serde_json::from_str(text)?)?;
        let config: Self = serde_json::from_str(text)?;
        config.check_numbers()?;
        Ok(config)
    }

    pub fn key_value_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The columns of all the queries' heads.
    pub fn query_width(&self) -> usize {
        self.num_attention_heads * self.head_size()
    }

    /// The columns of all the keys' heads, and so of the values'.
    pub fn key_width(&self) -> usize {
        self.key_value_heads() * self.head_size()
    }

    pub fn rope_theta(&self) -> f64 {
        let newer = self.rope_parameters.as_ref().map(|parameters| parameters.rope_theta);
        newer.or(self.rope_theta).unwrap_or(DEFAULT_ROPE_THETA)
    }

    pub fn ends_text(&self, token: u32) -> bool {
        self.eos_token_id.as_ref().is_some_and(|ends| match ends {
            EndTokens::One(end) => *end == token,
            EndTokens::Several(ends) => ends.contains(&token),
        })
    }

    fn check_numbers(&self) -> Result<()> {
        let (heads, key_value_heads) = (self.num_attention_heads, self.key_value_heads());
        for (name, size) in [
            ("vocab_size", self.vocab_size),
            ("hidden_size", self.hidden_size),
            ("intermediate_size", self.intermediate_size),
            ("num_hidden_layers", self.num_hidden_layers),
            ("num_attention_heads", heads),
            ("num_key_value_heads", key_value_heads),
        ] {
            ensure!(
                (1..=LARGEST_SIZE).contains(&size),
                "`{name}` is {size}, and must be from 1 to {LARGEST_SIZE}"
            );
        }
        ensure!(
            heads.is_multiple_of(key_value_heads),
            "`num_key_value_heads` is {key_value_heads}, which does not divide the {heads} heads"
        );
        let head_size = self.head_size();
        ensure!(
            HEAD_SIZES.contains(&head_size),
            "the head size is {head_size}, and RoPE is prebuilt only for {HEAD_SIZES:?}"
        );
        ensure!(self.rope_theta() > 0.0, "`rope_theta` must be above 0");
        ensure!(self.rms_norm_eps >= 0.0, "`rms_norm_eps` must be 0 or more");
        Ok(())
    }
}

/// Most of these settings change no weight's shape, so ignoring one would only give wrong text.
fn refuse_other_formulas(config: &Value) -> Result<()> {
    let model_type = &config["model_type"];
    ensure!(model_type == "llama", "`model_type` is {model_type}, and only \"llama\" is supported");
    for (setting, supported) in [
        ("hidden_act", json!("silu")),
        ("attention_bias", json!(false)),
        ("mlp_bias", json!(false)),
        ("sliding_window", Value::Null),
        ("rope_scaling", Value::Null),
        ("rope_interleaved", json!(false)),
        ("partial_rotary_factor", json!(1.0)),
        ("rope_parameters/rope_type", json!("default")),
        ("rope_parameters/type", json!("default")),
        ("rope_parameters/partial_rotary_factor", json!(1.0)),
        ("quantization_config", Value::Null),
        // It names Python code of the checkpoint's own, which may compute anything.
        ("auto_map", Value::Null),
    ] {
        let found = config.pointer(&format!("/{setting}")).unwrap_or(&supported);
        ensure!(*found == supported, "`{setting}` is {found}, and only {supported} is supported");
    }
    Ok(())
}
