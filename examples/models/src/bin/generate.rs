//! Continues a text or holds a conversation, with a Llama, Qwen 2 or Qwen 3 model.

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use polyop::{DType, Device, Invoke, Tensor, Transfer, ops::Sample};
use polyop_models::llama::{Llama, Message, Model, Text};
use safetensors::tensor::TensorView;
use serde_json::json;
use tokenizers::DecodeOptions;

/// Continues a text or holds a conversation, with a Llama, Qwen 2 or Qwen 3 model.
#[derive(Parser)]
struct Options {
    /// The text to continue. Without it, each line of the standard input is your turn in a conversation
    prompt: Option<String>,
    /// A .gguf file, a folder with config.json, tokenizer.json and safetensors, or a name on the Hugging Face Hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// cpu, cuda or wgpu, with :INDEX if there are several
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The most tokens to add [default: 32, or 1024 for each reply in a conversation]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: Option<u16>,
    /// Put the prompt as a user's question, by the model's chat template
    #[arg(long)]
    chat: bool,
    /// The system message of a question or a conversation
    #[arg(long)]
    system: Option<String>,
    /// At 0, the likeliest token is always taken
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// Draw only from so many of the likeliest tokens; 0 is all
    #[arg(long, default_value_t = 0)]
    top_k: u32,
    /// Draw only from the likeliest tokens that hold this share of the probability
    #[arg(long, default_value_t = 1.0)]
    top_p: f64,
    /// The same seed gives the same text [default: a new one each time]
    #[arg(long)]
    seed: Option<u64>,
    /// The most tokens of a whole conversation
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    context: u32,
    /// The dtype of the KV cache: f32, f16 or bf16
    #[arg(long, default_value = "f32")]
    cache: DType,
    /// Print the tokens and the speeds as JSON, in place of the text
    #[arg(long)]
    json: bool,
    /// Write the logits after each token of the prompt to this .safetensors file, and generate nothing
    #[arg(long, value_name = "FILE", requires = "prompt")]
    logits: Option<PathBuf>,
    /// Print the tokens a second of reading PROMPT arbitrary tokens and of generating NEW ones, after a warm-up
    #[arg(long, value_name = "PROMPT,NEW", value_parser = two_counts, conflicts_with = "prompt")]
    bench: Option<[usize; 2]>,
}

fn two_counts(text: &str) -> Result<[usize; 2]> {
    let count = |text: &str| text.parse::<std::num::NonZeroU16>().map(|count| count.get().into());
    let (prompt, new) = text.split_once(',').context("two numbers with a comma are needed")?;
    Ok([count(prompt)?, count(new)?])
}

struct Generator<'a> {
    options: &'a Options,
    network: Llama,
    random: fastrand::Rng,
}

impl<'a> Generator<'a> {
    fn new(options: &'a Options, model: Model, capacity: usize) -> Result<Self> {
        let random = options.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Ok(Self { options, network: model.load(capacity, options.cache, options.device)?, random })
    }

    /// Appends `tokens`, and draws the next on the device. Gives it, and the seconds that this took.
    fn next(&mut self, tokens: &[u32]) -> Result<(u32, f64)> {
        let (start, &Options { device, temperature, top_k, top_p, .. }) = (Instant::now(), self.options);
        let (logits, random) =
            (self.network.next(tokens)?, Tensor::from_vec(vec![self.random.f32()], &[1])?.to(device)?);
        let token = Sample::args(&logits, &random)
            .temperature(temperature)
            .top_k(i64::from(top_k))
            .top_p(top_p)
            .run()?
            .out;
        Ok((token.to(Device::Cpu)?.to_vec::<i64>()?[0] as u32, start.elapsed().as_secs_f64()))
    }

    /// Continues `prompt` by up to `most` tokens, and prints them as they come. Gives their text.
    fn reply(&mut self, text: &Text, prompt: &[u32], most: usize) -> Result<String> {
        let unread = self.network.rewind_to(prompt);
        let mut stream = text.tokenizer.decode_stream(Vec::new(), DecodeOptions::default());
        let (mut new, mut times, mut reply) = (Vec::new(), Vec::new(), String::new());
        loop {
            let (token, seconds) = self.next(new.last().map_or(unread, std::slice::from_ref))?;
            new.push(token);
            times.push(seconds);
            if text.end_tokens.contains(&token) {
                break;
            }
            let piece = stream.step(&[token]).map_err(Error::from_boxed)?.unwrap_or_default();
            if !self.options.json {
                write!(io::stdout(), "{piece}").and_then(|()| io::stdout().flush())?;
            }
            reply += &piece;
            if new.len() == most || self.network.room() == 0 {
                break;
            }
        }

        let reading = unread.len() as f64 / times[0];
        let generating = (new.len() > 1).then(|| (new.len() - 1) as f64 / times[1..].iter().sum::<f64>());
        if self.options.json {
            times.sort_by(f64::total_cmp);
            let speeds = json!({ "prompt": reading, "generation": generating });
            println!(
                "{}",
                json!({ "prompt": prompt, "tokens": new, "seconds": times[times.len() / 2], "speeds": speeds })
            );
        } else {
            println!();
            let generating = generating
                .map_or(String::new(), |speed| format!(", and generated {speed:.1} tokens a second"));
            eprintln!("{} read {reading:.1} tokens a second{generating}", self.options.device);
        }
        Ok(reply)
    }

    /// The cache keeps what each turn has in common with the conversation so far.
    fn converse(&mut self, text: &Text, mut messages: Vec<Message>) -> Result<()> {
        loop {
            if io::stdin().is_terminal() {
                eprint!("> ");
            }
            let Some(content) = io::stdin().lines().next().transpose()? else { return Ok(()) };
            messages.push(Message { role: "user", content });
            let content =
                self.reply(text, &text.conversation(&messages)?, self.options.tokens.unwrap_or(1024).into())?;
            messages.push(Message { role: "assistant", content });
        }
    }

    fn bench(&mut self, prompt: usize, new: usize) -> Result<()> {
        let tokens =
            Vec::from_iter((100..100 + prompt).map(|token| (token % self.network.vocabulary()) as u32));
        let mut pass = || {
            self.network.rewind_to(&[]);
            let ((mut token, reading), start) = (self.next(&tokens)?, Instant::now());
            for _ in 0..new {
                token = self.next(&[token])?.0;
            }
            anyhow::Ok(
                json!({ "prompt": prompt as f64 / reading, "generation": new as f64 / start.elapsed().as_secs_f64() }),
            )
        };
        pass()?;
        println!("{}", pass()?);
        Ok(())
    }

    fn write_logits(&mut self, prompt: &[u32], path: &Path) -> Result<()> {
        let shape = [prompt.len(), self.network.vocabulary()];
        let logits = Tensor::from_vec(self.network.all_logits(prompt)?, &shape)?;
        let view = TensorView::new(safetensors::Dtype::F32, shape.into(), logits.as_bytes()?)?;
        safetensors::serialize_to_file([("logits", view)], None, path)
            .with_context(|| path.display().to_string())
    }
}

fn main() -> Result<()> {
    let options = &Options::parse();
    let model = Model::open(&options.model)?;
    if let Some([prompt, new]) = options.bench {
        return Generator::new(options, model, prompt + new)?.bench(prompt, new);
    }
    let text = model.text()?;
    let mut messages =
        Vec::from_iter(options.system.clone().map(|content| Message { role: "system", content }));
    let prompt = match &options.prompt {
        None => return Generator::new(options, model, options.context as usize)?.converse(&text, messages),
        Some(prompt) if !options.chat => text.plain(prompt)?,
        Some(prompt) => {
            messages.push(Message { role: "user", content: prompt.clone() });
            text.conversation(&messages)?
        }
    };
    ensure!(!prompt.is_empty(), "the prompt has no tokens");
    let most = options.tokens.unwrap_or(32).into();
    let mut generator = Generator::new(options, model, prompt.len() + most)?;
    match &options.logits {
        Some(path) => generator.write_logits(&prompt, path),
        None => generator.reply(&text, &prompt, most).map(drop),
    }
}
