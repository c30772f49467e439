//! Trains a small GPT on the bytes of a text. The text goes to the device once, and only the loss comes back.

use std::{fs, path::PathBuf, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use polyop::{
    DType, Device, InPlace, Invoke, Tensor, Transfer,
    ops::{Add, Clamp, Index, Uniform},
    zeros_on,
};
use polyop_models::gpt::{Gpt, Sizes};

/// Trains a small GPT on the bytes of a text file, with AdamW.
#[derive(Parser)]
struct Options {
    /// Any text file
    text: PathBuf,
    /// cpu, cuda or wgpu, with :INDEX if there are several
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The steps of the optimizer
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// The sequences of a step
    #[arg(long, default_value_t = 16)]
    batch: usize,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 1e-3)]
    learning_rate: f64,
    /// It decides the first weights and the batches
    #[arg(long, default_value_t = 0)]
    seed: i32,
    #[command(flatten)]
    sizes: Sizes,
    /// Print every loss and the time of a step as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let Options { text, device, steps, batch, learning_rate, seed, sizes, json } = Options::parse();
    let bytes = fs::read(&text).with_context(|| format!("{} can't be read", text.display()))?;
    let (len, context) = (bytes.len(), sizes.context);
    ensure!(
        len > context,
        "{} has {len} bytes, but a sequence and the byte after it need {}",
        text.display(),
        context + 1
    );
    ensure!(
        ![batch, context, sizes.heads, sizes.head_size].contains(&0),
        "the batch, the context and the heads must not be 0"
    );
    let text = Tensor::from_vec(bytes, &[len])?.to(device)?;
    let window = Tensor::from_vec(Vec::from_iter(0..=context as i64), &[context + 1])?.to(device)?;
    let (mut network, mut starts) =
        (Gpt::new(sizes, batch, seed.into(), device)?, zeros_on(device, DType::F32, &[batch, 1])?);

    let bar = ProgressBar::new(steps.into())
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left, loss {msg}")?);
    let (mut losses, began) = (Vec::new(), Instant::now());
    for step in 0..steps {
        // Each sequence starts at a random byte. Rounding to f32 could put one beyond the last start.
        Uniform::args(InPlace(&mut starts), i64::from(seed) + 1)
            .offset(i64::from(step))
            .high((len - context) as f64)
            .call()?;
        let positions =
            Add::args(&Clamp::args(&starts.cast(DType::I64)?).max(len - context - 1).run()?.out, &window)
                .run()?
                .out;
        let sequences = Index::args(&text, &[positions.view()]).run()?.out.cast(DType::I64)?;
        let loss = network.step(&sequences, learning_rate)?.to_vec::<f32>()?[0];
        losses.push(loss);
        bar.set_message(format!("{loss:.3}"));
        bar.inc(1);
    }
    bar.finish_and_clear();
    let seconds = began.elapsed().as_secs_f64() / f64::from(steps);
    match json {
        true => println!("{}", serde_json::json!({ "losses": losses, "seconds": seconds })),
        false => println!(
            "The loss went from {:.3} to {:.3}, at {:.0} ms a step on {device}.",
            losses[0],
            losses[losses.len() - 1],
            1e3 * seconds
        ),
    }
    Ok(())
}
