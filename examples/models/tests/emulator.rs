//! A small quantized model gives the CPU's logits on the CUDA emulator. The Python tests compare the CPU's and wgpu's with Transformers'.
#![cfg(target_os = "linux")]

use anyhow::Result;
use gguf_rs_lib::{builder::GGUFBuilder, format::MetadataValue, tensor::TensorType};
use polyop::{DType, Device, Transfer, f16};
use polyop_emulator::Emulator;
use polyop_models::llama::Model;

const HIDDEN: u64 = 64;

/// A Llama of one layer, with random weights in `q8_0`.
fn seeded() -> Result<GGUFBuilder> {
    let (mut random, mut file) = (fastrand::Rng::with_seed(0), GGUFBuilder::new());
    for (name, value) in [("block_count", 1), ("embedding_length", HIDDEN), ("attention.head_count", 4)] {
        file = file.add_metadata(format!("llama.{name}"), MetadataValue::U64(value));
    }
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"] {
        let ones = 1_f32.to_le_bytes().repeat(HIDDEN as usize);
        file = file.add_tensor(format!("{name}.weight"), vec![HIDDEN], TensorType::F32, ones)?;
    }
    let matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
        .map(|name| format!("blk.0.{name}"));
    for name in matrices.into_iter().chain(["token_embd".into()]) {
        let block =
            |_| f16::from_f32(0.002).to_le_bytes().into_iter().chain([(); 32].map(|()| random.u8(..)));
        let blocks = (0..HIDDEN * HIDDEN / 32).flat_map(block).collect();
        file = file.add_tensor(format!("{name}.weight"), vec![HIDDEN; 2], TensorType::Q8_0, blocks)?;
    }
    let file = file.add_metadata("general.architecture", MetadataValue::String("llama".into()));
    Ok(file.add_metadata("llama.attention.layer_norm_rms_epsilon", MetadataValue::F32(1e-5)))
}

#[test]
fn a_prompt_and_a_next_token_give_the_cpus_logits() -> Result<()> {
    let file = tempfile::Builder::new().suffix(".gguf").tempfile()?;
    seeded()?.build_to_file(file.path())?;
    let logits = |device: Device| {
        let mut network = Model::open(&file.path().to_string_lossy())?.load(40, DType::F16, device)?;
        let after_prompt = network.all_logits(&Vec::from_iter(0..20))?;
        anyhow::Ok([after_prompt, network.next(&[7])?.to(Device::Cpu)?.to_vec()?])
    };
    let (_emulator, gpu) = Emulator::attach(polyop_emulator::Model::new(132));
    for (found, wanted) in logits(gpu)?.iter().zip(logits(Device::Cpu)?) {
        let error: f32 = found.iter().zip(&wanted).map(|(a, b)| (a - b).powi(2)).sum();
        let norm: f32 = wanted.iter().map(|logit| logit * logit).sum();
        // Each product rounds its input to 8 bits, except in a GPU's prompt.
        assert!(norm > 0.0 && (error / norm).sqrt() < 0.03, "{error} in {norm}");
    }
    Ok(())
}
