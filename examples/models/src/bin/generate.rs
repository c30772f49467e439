//! Continues a text with a Llama-style model, always taking the likeliest token.

use std::{io::Write, time::Instant};

use anyhow::{Error, Result, ensure};
use clap::Parser;
use polyop::Device;
use polyop_models::{hub, llama::Llama, weights::Weights};
use tokenizers::Tokenizer;

/// Continues a text with a Llama-style model, always taking the likeliest token.
#[derive(Parser)]
struct Options {
    /// The text to continue
    prompt: String,
    /// A name on the Hugging Face Hub, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// cpu, cuda or wgpu, with :INDEX if there are several
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The most tokens to add
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// Put the prompt as a user's question, in the ChatML form that SmolLM2 was tuned on
    #[arg(long)]
    chat: bool,
    /// Print the tokens and the median time of one as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let Options { mut prompt, model, device, tokens: most, chat, json } = Options::parse();
    if chat {
        prompt = format!("<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n");
    }
    let config = hub::json(&model, "config.json")?;
    let tokenizer = Tokenizer::from_file(hub::file(&model, "tokenizer.json")?).map_err(Error::from_boxed)?;
    let given = tokenizer.encode(prompt, true).map_err(Error::from_boxed)?.get_ids().to_vec();
    ensure!(!given.is_empty(), "the prompt has no tokens");
    let weights = Weights::load(&hub::file(&model, "model.safetensors")?)?;
    let mut network = Llama::new(&config, weights, given.len() + usize::from(most), device)?;

    let (mut new, mut times, mut text) = (Vec::<u32>::new(), Vec::new(), tokenizer.decode_stream(true));
    while new.len() < most.into() && new.last().is_none_or(|&last| config["eos_token_id"] != last) {
        let start = Instant::now();
        let logits = network.next(if new.is_empty() { &given } else { &new[new.len() - 1..] })?;
        let best =
            (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best });
        times.push(start.elapsed().as_secs_f64());
        new.push(best as u32);
        if !json {
            print!("{}", text.step(best as u32).map_err(Error::from_boxed)?.unwrap_or_default());
            std::io::stdout().flush()?;
        }
    }
    times.sort_by(f64::total_cmp);
    let seconds = times[times.len() / 2];
    if json {
        println!("{}", serde_json::json!({ "prompt": given, "tokens": new, "seconds": seconds }));
    } else {
        println!();
        eprintln!("{:.1} tokens a second on {device}", 1.0 / seconds);
    }
    Ok(())
}
