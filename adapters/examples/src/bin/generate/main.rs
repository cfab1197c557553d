//! Continues a prompt with a Llama checkpoint, whose linear layers are all evt's prebuilt fusions.
//!
//! It runs on the CPU, or with `candle-cuda` on a GPU. `model` puts the layers together, and every
//! call of evt is in `products`.

mod attention;
mod checkpoint;
mod config;
mod model;
mod products;
mod weights;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Error, Result, ensure};
use candle_core::{Device, Tensor, safetensors};
use clap::Parser;
use evt::Backend;
use evt_candle::Space;
use tokenizers::Tokenizer;

use checkpoint::Checkpoint;
use config::Config;
use model::Model;
use weights::Weights;

/// Continues a prompt with the likeliest token each time.
#[derive(Parser)]
#[command(name = "generate")]
struct Arguments {
    /// A Llama checkpoint's folder, or its name on Hugging Face
    checkpoint: String,
    /// The text to continue; no chat template is applied
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// Save all the tokens, and the logits of each new one, as safetensors
    #[arg(long, value_name = "FILE")]
    save_logits: Option<PathBuf>,
}

#[cfg(not(feature = "candle-cuda"))]
fn main() -> Result<()> {
    generate(&Arguments::parse(), &evt::Cpu, &Device::Cpu)
}

#[cfg(feature = "candle-cuda")]
fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let device = Device::new_cuda(0)?;
    generate(&arguments, &evt_candle::stream(&device)?, &device)
}

fn generate(arguments: &Arguments, on: &impl Backend<Space: Space>, device: &Device) -> Result<()> {
    // The small files come first, so that most refusals do not wait for the weights to download.
    let checkpoint = Checkpoint::open(&arguments.checkpoint)?;
    let (config, tokenizer) = (checkpoint.config()?, checkpoint.tokenizer()?);
    let mut tokens = encode_prompt(arguments, &tokenizer, &config)?;
    let most_tokens = tokens.len() + arguments.tokens as usize;
    let weights = Weights::new(checkpoint.tensors()?, &config, device)?;
    let mut model = Model::new(&config, weights, most_tokens)?;

    // A token's text depends on those before it, as with a leading space or part of a character.
    let mut decoder = tokenizer.decode_stream(true);
    for &token in &tokens {
        decoder.step(token).map_err(Error::from_boxed)?;
    }
    print_now(&arguments.prompt)?;

    let mut saved_logits = Vec::new();
    while tokens.len() < most_tokens {
        let logits = model.read(on, &tokens[model.tokens_read()..])?;
        let token = likeliest(&logits)?;
        tokens.push(token);
        saved_logits.extend(arguments.save_logits.is_some().then_some(logits));
        if config.ends_text(token) {
            break;
        }
        print_now(&decoder.step(token).map_err(Error::from_boxed)?.unwrap_or_default())?;
    }
    print_now("\n")?;

    if let Some(file) = &arguments.save_logits {
        let (tokens, logits) = (Tensor::new(tokens, device)?, Tensor::stack(&saved_logits, 0)?);
        safetensors::save(&HashMap::from([("tokens", tokens), ("logits", logits)]), file)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn encode_prompt(
    arguments: &Arguments,
    tokenizer: &Tokenizer,
    config: &Config,
) -> Result<Vec<u32>> {
    let encoding = tokenizer.encode(arguments.prompt.as_str(), true).map_err(Error::from_boxed)?;
    let tokens = encoding.get_ids();
    // Some tokenizers give an empty text a token that starts it, and some give spaces none.
    ensure!(!arguments.prompt.is_empty() && !tokens.is_empty(), "the prompt is empty");
    let (given, new, context) = (tokens.len(), arguments.tokens, config.max_position_embeddings);
    ensure!(
        given + new as usize <= context,
        "the prompt's {given} tokens and {new} more exceed the model's context of {context}"
    );
    for &token in tokens {
        ensure!(
            (token as usize) < config.vocab_size,
            "the tokenizer gave the token {token}, but the model's `vocab_size` is {}",
            config.vocab_size
        );
    }
    Ok(tokens.to_vec())
}

fn likeliest(logits: &Tensor) -> Result<u32> {
    // `argmax` would pick some token even among NaNs.
    let sum: f32 = logits.sum_all()?.to_scalar()?;
    ensure!(sum.is_finite(), "the logits are not finite; the weights may hold NaN or infinity");
    Ok(logits.argmax(0)?.to_scalar()?)
}

/// Without the flush, nothing would show until a line ends.
fn print_now(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())?;
    io::stdout().flush()
}
