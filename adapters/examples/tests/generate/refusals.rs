//! What the program cannot compute gets an error that names the cause.

use anyhow::Result;
use candle_core::DType;
use serde_json::json;

use crate::prompt;
use crate::tiny::{CONTEXT, Tiny, VOCABULARY};

#[track_caller]
fn assert_refused(model: &Tiny, prompt: &str, cause: &str) {
    let Err(error) = model.generate(prompt, 1) else { panic!("no refusal that says {cause:?}") };
    assert!(error.to_string().contains(cause), "{error} lacks {cause:?}");
}

#[test]
fn configs() -> Result<()> {
    let scaled_rope = json!({ "rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0 });
    let mut model = Tiny::new(2, 1, 64)?;
    let accepted = model.config.clone();
    for (setting, value, cause) in [
        ("model_type", json!("qwen2"), "`model_type` is \"qwen2\""),
        ("hidden_act", json!("gelu"), "`hidden_act` is \"gelu\""),
        ("attention_bias", json!(true), "`attention_bias` is true"),
        ("mlp_bias", json!(true), "`mlp_bias` is true"),
        ("sliding_window", json!(4), "`sliding_window` is 4"),
        ("rope_scaling", scaled_rope.clone(), "`rope_scaling` is {"),
        ("rope_parameters", scaled_rope, "`rope_parameters/rope_type` is \"llama3\""),
        ("partial_rotary_factor", json!(0.5), "`partial_rotary_factor` is 0.5"),
        ("quantization_config", json!({ "bits": 4 }), "`quantization_config` is {"),
        ("head_dim", json!(80), "the head size is 80"),
        ("head_dim", json!(null), "the head size is 20"),
        ("num_attention_heads", json!(0), "`num_attention_heads` is 0"),
        ("num_key_value_heads", json!(3), "does not divide the 2 heads"),
        ("num_hidden_layers", json!(0), "`num_hidden_layers` is 0"),
        ("num_hidden_layers", json!(1), "the weights include model.layers.1."),
        ("num_hidden_layers", json!(3), "the weights lack model.layers.2."),
        ("intermediate_size", json!(64), "gate_proj.weight has the shape [56, 40]"),
        ("rope_theta", json!(0), "`rope_theta` must be above 0"),
    ] {
        model.config = accepted.clone();
        model.config[setting] = value;
        assert_refused(&model, "1", cause);
    }
    Ok(())
}

#[test]
fn weights() -> Result<()> {
    let mut model = Tiny::new(1, 1, 64)?;
    let accepted = model.tensors.clone();
    let norm = &accepted["model.norm.weight"];
    for (name, tensor, cause) in [
        ("model.layers.0.self_attn.o_proj.bias", norm.clone(), "o_proj.bias"),
        ("model.norm.weight", norm.to_dtype(DType::U8)?, "model.norm.weight is U8"),
        ("model.norm.weight", (norm * f64::NAN)?, "the logits are not finite"),
    ] {
        model.tensors = accepted.clone();
        model.tensors.insert(name.to_owned(), tensor);
        assert_refused(&model, "1", cause);
    }
    model.weights_file = "model.safetensors.index.json";
    assert_refused(&model, "1", "the weights are sharded");
    model.weights_file = "pytorch_model.bin";
    assert_refused(&model, "1", "has no model.safetensors");
    Ok(())
}

#[test]
fn prompts() -> Result<()> {
    let model = Tiny::new(1, 1, 64)?;
    assert_refused(&model, "", "the prompt is empty");
    assert_refused(&model, " ", "the prompt is empty");
    assert_refused(&model, &prompt(CONTEXT), "300 tokens and 1 more exceed the model's context");
    assert_refused(&model, &VOCABULARY.to_string(), "the tokenizer gave the token 50");
    Ok(())
}
