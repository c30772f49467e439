//! Embeds sentences as one padded batch, and shows how alike they are.

use anyhow::{Error, Result};
use clap::Parser;
use polyop::{DType, Device, Invoke, Tensor, Transfer, ops::Linear};
use polyop_models::{bert::Bert, hub, weights::Weights};
use tokenizers::{EncodeOptions, PaddingParams, TruncationParams};

/// Embeds sentences with a BERT model, and prints the cosine similarity of each pair.
#[derive(Parser)]
struct Options {
    /// The sentences
    #[arg(required = true)]
    sentences: Vec<String>,
    /// A name on the Hugging Face Hub, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// cpu, cuda or wgpu, with :INDEX if there are several
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Print the embeddings as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let Options { sentences, model, device, json } = Options::parse();
    let weights = Weights::load(&hub::file(&model, "model.safetensors")?)?;
    let network = Bert::new(&hub::json(&model, "config.json")?, weights, device)?;
    let tokenizer = tokenizers::from_file(hub::file(&model, "tokenizer.json")?).map_err(Error::from_boxed)?;
    let mut truncation = TruncationParams::default();
    truncation.max_length = network.max_tokens();
    let options = EncodeOptions::default().with_padding(PaddingParams::default()).with_truncation(truncation);
    let encodings = tokenizer.encode(sentences.clone(), &options).wait().map_err(Error::from_boxed)?;

    let shape = [encodings.len(), encodings[0].len()];
    let tokens = encodings.iter().flat_map(|encoding| encoding.ids()).map(|&token| i64::from(token));
    // A sentence that needed no padding has no mask.
    let is_token = encodings
        .iter()
        .flat_map(|encoding| encoding.attention_mask().map_or(vec![1; shape[1]], <[u8]>::to_vec));
    let embeddings = network.embed(
        &Tensor::from_vec(tokens.collect(), &shape)?.to(device)?,
        &Tensor::from_vec(is_token.collect(), &shape)?.cast(DType::Bool)?.to(device)?,
    )?;

    if json {
        let values = embeddings.to_vec::<f32>()?;
        println!(
            "{}",
            serde_json::json!({ "embeddings": Vec::from_iter(values.chunks(embeddings.shape()[1])) })
        );
        return Ok(());
    }
    let similarities = Linear::args(&embeddings, &embeddings).run()?.out.to_vec::<f32>()?;
    for (row, sentence) in similarities.chunks(sentences.len()).zip(&sentences) {
        println!(
            "{}{sentence}",
            String::from_iter(row.iter().map(|similarity| format!("{similarity:5.2}  ")))
        );
    }
    Ok(())
}
