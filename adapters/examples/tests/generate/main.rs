//! Runs the program `generate` on tiny random checkpoints. Nothing is downloaded.

mod formula;
mod refusals;
mod tiny;

use anyhow::Result;
use serde_json::json;

use tiny::{CONTEXT, ROPE_THETA, Tiny, VOCABULARY};

/// The logits are about 1 in size, and every activation before them is rounded to 8 bits.
const TOLERANCE: f64 = 0.05;
const NEW_TOKENS: usize = 6;

fn text_of(tokens: impl IntoIterator<Item = u32>) -> String {
    tokens.into_iter().map(|token| token.to_string()).collect::<Vec<_>>().join(" ")
}

fn prompt(length: usize) -> String {
    text_of((0..length).map(|at| ((at * at + 7 * at + 3) % 101 % VOCABULARY) as u32))
}

/// The first new token's logits come from the prefill, and the others' from the cache.
fn assert_matches_formula(model: &Tiny, prompt_length: usize, head: &str) -> Result<()> {
    let generated = model.generate(&prompt(prompt_length), NEW_TOKENS)?;
    assert_eq!(generated.tokens.len(), prompt_length + NEW_TOKENS);
    assert_eq!(generated.logits.len(), NEW_TOKENS);
    assert_eq!(generated.text, text_of(generated.tokens.clone()) + "\n");
    let exact = formula::logits(model, &generated.tokens, head)?;
    for (position, found) in (prompt_length..).zip(&generated.logits) {
        assert_eq!(found.len(), VOCABULARY);
        let chosen = found[generated.tokens[position] as usize];
        for (token, (&found, exact)) in found.iter().zip(&exact[position - 1]).enumerate() {
            let error = (f64::from(found) - exact).abs();
            assert!(error < TOLERANCE, "token {token} at {position} has {found}, not {exact}");
            assert!(found <= chosen, "token {token} at {position} is likelier than the one chosen");
        }
    }
    Ok(())
}

#[test]
fn heads_of_64_that_share_keys() -> Result<()> {
    let model = Tiny::new(6, 2, 64)?;
    assert_matches_formula(&model, 9, "lm_head")?;
    assert_matches_formula(&model, 1, "lm_head")
}

#[test]
fn heads_of_128_and_tied_embeddings() -> Result<()> {
    let mut model = Tiny::new(2, 2, 128)?;
    model.config["tie_word_embeddings"] = json!(true);
    model.tensors.remove("lm_head.weight");
    assert_matches_formula(&model, 9, "model.embed_tokens")
}

#[test]
fn a_prompt_of_several_chunks_that_fills_the_context() -> Result<()> {
    assert_matches_formula(&Tiny::new(1, 1, 64)?, CONTEXT - NEW_TOKENS, "lm_head")
}

#[test]
fn rope_as_transformers_5_writes_it() -> Result<()> {
    let mut model = Tiny::new(2, 1, 64)?;
    model.config["rope_theta"] = json!(null);
    model.config["rope_parameters"] = json!({ "rope_type": "default", "rope_theta": ROPE_THETA });
    assert_matches_formula(&model, 9, "lm_head")
}

#[test]
fn the_tokenizer_does_not_cut_the_prompt() -> Result<()> {
    let mut model = Tiny::new(1, 1, 64)?;
    model.tokenizer["truncation"] =
        json!({ "direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0 });
    assert_matches_formula(&model, 9, "lm_head")
}

#[test]
fn an_end_token_stops_the_text() -> Result<()> {
    let mut model = Tiny::new(1, 1, 64)?;
    let first = model.generate("1 2 3", 1)?.tokens[3];
    for ends in [json!(first), json!([VOCABULARY, first])] {
        model.config["eos_token_id"] = ends;
        let generated = model.generate("1 2 3", NEW_TOKENS)?;
        assert_eq!((generated.text.as_str(), generated.tokens), ("1 2 3\n", vec![1, 2, 3, first]));
    }
    Ok(())
}
