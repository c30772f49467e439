//! Pretrained networks on candle alone and on polyop-candle, in alternating rounds. Prints a table in Markdown.

use std::time::Instant;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{Func, VarBuilder};
use polyop_models::hub;

#[path = "."]
mod on_candle {
    use candle_nn as nn;
    pub mod networks;
}

#[path = "."]
mod on_polyop {
    use polyop_candle as nn;
    #[expect(clippy::duplicate_mod, reason = "only the import differs")]
    pub mod networks;
}

const ROUNDS: usize = 5;
const CALLS_IN_A_ROUND: usize = 5;

type Builder = fn(VarBuilder) -> candle_core::Result<Func<'static>>;

fn row(model: &str, title: &str, input: &Tensor, builders: [Builder; 2]) -> Result<()> {
    let weights = candle_core::safetensors::load(hub::file(model, "model.safetensors")?, &Device::Cpu)?;
    let [theirs, ours] =
        builders.map(|build| build(VarBuilder::from_tensors(weights.clone(), DType::F32, &Device::Cpu)));
    let networks = [theirs?, ours?];
    let (wanted, found) = (networks[0].forward(input)?, networks[1].forward(input)?);
    let error = ((found - &wanted)?.norm()? / wanted.norm()?)?.to_scalar::<f32>()?;
    ensure!(error < 1e-4, "{title}: the results differ by {error}");

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (network, times) in networks.iter().zip(&mut times) {
            for _ in 0..CALLS_IN_A_ROUND {
                let start = Instant::now();
                network.forward(input)?;
                times.push(1e3 * start.elapsed().as_secs_f64());
            }
        }
    }
    let [theirs, ours] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    });
    println!("| {title} | {theirs:.1} | {ours:.1} | {:.1}× | {error:.0e} |", theirs / ours);
    Ok(())
}

fn main() -> Result<()> {
    macro_rules! both {
        ($network:ident) => {
            [on_candle::networks::$network, on_polyop::networks::$network]
        };
    }
    let mut random = fastrand::Rng::with_seed(0);
    println!(
        "| model | candle, ms | polyop-candle, ms | speed-up | relative difference |\n|---|--:|--:|--:|--:|"
    );
    for batch in [1, 8] {
        let pixels = (0..batch * 3 * 224 * 224).map(|_| random.f32() * 2.0 - 1.0).collect();
        let images = Tensor::from_vec(pixels, (batch, 3, 224, 224), &Device::Cpu)?;
        row("timm/resnet18.a1_in1k", &format!("ResNet-18, batch {batch}"), &images, both!(resnet18))?;
        row(
            "timm/efficientnet_b0.ra_in1k",
            &format!("EfficientNet-B0, batch {batch}"),
            &images,
            both!(efficientnet_b0),
        )?;
    }
    for (batch, tokens) in [(1, 16), (1, 128), (16, 64)] {
        let words = (0..batch * tokens).map(|_| random.u32(1000..30000)).collect();
        let sentences = Tensor::from_vec(words, (batch, tokens), &Device::Cpu)?;
        let title = format!("MiniLM, batch {batch} of {tokens} tokens");
        row("sentence-transformers/all-MiniLM-L6-v2", &title, &sentences, both!(mini_lm))?;
    }
    Ok(())
}
