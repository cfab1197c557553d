//! Llama in `f64`, with nothing fused, merged, cached or rounded.

use anyhow::Result;
use candle_core::DType;

use crate::tiny::{EPSILON, LAYERS, ROPE_THETA, Tiny};

type Rows = Vec<Vec<f64>>;

/// For each token, the logits of the next.
pub fn logits(model: &Tiny, tokens: &[u32], head: &str) -> Result<Rows> {
    let weight = |name: &str| model.tensors[&format!("{name}.weight")].to_dtype(DType::F64);
    let linear = |x: &Rows, name: &str| -> Result<Rows> {
        let matrix = weight(name)?.to_vec2()?;
        Ok(x.iter().map(|x| matrix.iter().map(|row| dot(x, row)).collect()).collect())
    };
    let norm = |x: &Rows, name: &str| -> Result<Rows> {
        let weights = weight(name)?.to_vec1()?;
        Ok(x.iter().map(|x| rms_norm(x, &weights)).collect())
    };

    let embeddings: Rows = weight("model.embed_tokens")?.to_vec2()?;
    let mut x: Rows = tokens.iter().map(|&token| embeddings[token as usize].clone()).collect();
    for layer in 0..LAYERS {
        let part = |name| format!("model.layers.{layer}.{name}");
        let normed = norm(&x, &part("input_layernorm"))?;
        let queries = rotated(linear(&normed, &part("self_attn.q_proj"))?, model.head_size);
        let keys = rotated(linear(&normed, &part("self_attn.k_proj"))?, model.head_size);
        let values = linear(&normed, &part("self_attn.v_proj"))?;
        let attended = attention(model, &queries, &keys, &values);
        x = combine(&x, &linear(&attended, &part("self_attn.o_proj"))?, |x, y| x + y);

        let normed = norm(&x, &part("post_attention_layernorm"))?;
        let gates = linear(&normed, &part("mlp.gate_proj"))?;
        let ups = linear(&normed, &part("mlp.up_proj"))?;
        let hidden = combine(&gates, &ups, |gate, up| gate / (1.0 + (-gate).exp()) * up);
        x = combine(&x, &linear(&hidden, &part("mlp.down_proj"))?, |x, y| x + y);
    }
    linear(&norm(&x, "model.norm")?, head)
}

fn rms_norm(x: &[f64], weights: &[f64]) -> Vec<f64> {
    let rms = (dot(x, x) / x.len() as f64 + EPSILON).sqrt();
    x.iter().zip(weights).map(|(x, weight)| x / rms * weight).collect()
}

fn rotated(mut rows: Rows, head_size: usize) -> Rows {
    for (position, row) in rows.iter_mut().enumerate() {
        for head in row.chunks_mut(head_size) {
            for i in 0..head_size / 2 {
                let angle = position as f64 * ROPE_THETA.powf(-2.0 * i as f64 / head_size as f64);
                let ((sin, cos), j) = (angle.sin_cos(), i + head_size / 2);
                (head[i], head[j]) = (head[i] * cos - head[j] * sin, head[j] * cos + head[i] * sin);
            }
        }
    }
    rows
}

fn attention(model: &Tiny, queries: &Rows, keys: &Rows, values: &Rows) -> Rows {
    let size = model.head_size;
    let one_head = |position: usize, head: usize| {
        let query = &queries[position][head * size..][..size];
        let shared = head / (model.heads / model.kv_heads) * size;
        let power = |key: &Vec<f64>| (dot(query, &key[shared..]) / (size as f64).sqrt()).exp();
        let powers: Vec<f64> = keys[..=position].iter().map(power).collect();
        let total: f64 = powers.iter().sum();
        (shared..shared + size).map(move |column| {
            powers.iter().zip(values).map(|(power, value)| power / total * value[column]).sum()
        })
    };
    let row = |position| (0..model.heads).flat_map(|head| one_head(position, head)).collect();
    (0..queries.len()).map(row).collect()
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

fn combine(x: &Rows, y: &Rows, f: fn(f64, f64) -> f64) -> Rows {
    x.iter().zip(y).map(|(x, y)| x.iter().zip(y).map(|(&x, &y)| f(x, y)).collect()).collect()
}
