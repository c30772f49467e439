//! Classifies a picture with a ResNet.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result};
use clap::Parser;
use image::imageops::FilterType;
use polyop::{Call, Config, Device, Tensor, View, ops::Softmax};
use polyop_models::{
    hub,
    resnet::{self, ResNet},
    weights::Weights,
};

/// Classifies a picture with a ResNet.
#[derive(Parser)]
struct Options {
    /// A JPEG or PNG file
    image: PathBuf,
    /// A name on the Hugging Face Hub, or a folder with model.safetensors
    #[arg(long, default_value = "timm/resnet50.a1_in1k")]
    model: String,
    /// cpu, cuda or wgpu, with :INDEX if there are several
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The side of the square that the picture is scaled and cropped to
    #[arg(long, default_value_t = 224, value_parser = clap::value_parser!(u32).range(1..=4096))]
    size: u32,
    /// How often to run the network, for the median time
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print all logits and the time as JSON
    #[arg(long)]
    json: bool,
}

/// The middle of the picture, as the network takes it.
fn prepare(path: &Path, size: u32) -> Result<Tensor> {
    let picture = image::ImageReader::open(path)?.with_guessed_format()?.decode()?;
    let pixels = picture.resize_to_fill(size, size, FilterType::CatmullRom).into_rgb8().into_raw();
    resnet::image(&pixels, size as usize)
}

fn main() -> Result<()> {
    let Options { image, model, device, size, runs, json } = Options::parse();
    let image = prepare(&image, size).with_context(|| format!("{} can't be read", image.display()))?;
    let weights = Weights::load(&hub::file(&model, "model.safetensors")?)?;
    let network = ResNet::new(weights, size as usize, device, &Config::new())?;

    let (mut logits, mut times) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        let start = Instant::now();
        logits = network.logits(&image)?.to_vec::<f32>()?;
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    let seconds = times[times.len() / 2];
    if json {
        println!("{}", serde_json::json!({ "logits": logits, "seconds": seconds }));
        return Ok(());
    }

    // timm's files don't name ImageNet's classes, and this model's do. Without names, classes go by their numbers.
    let named = if Path::new(&model).is_dir() { &model } else { "microsoft/resnet-50" };
    let config = hub::json(named, "config.json").unwrap_or_default();
    let chances = Softmax::run(Softmax::args(&View::new(&logits, &[logits.len()])?))?.out;
    let mut ranking = Vec::from_iter(chances.as_slice::<f32>()?.iter().enumerate());
    ranking.sort_by(|a, b| b.1.total_cmp(a.1));
    for (class, chance) in ranking.into_iter().take(5) {
        let name = config["id2label"][class.to_string()].as_str().unwrap_or_default();
        println!("{:5.1}%  {class:3}  {name}", 100.0 * chance);
    }
    eprintln!("{:.1} ms on {device}", 1e3 * seconds);
    Ok(())
}
