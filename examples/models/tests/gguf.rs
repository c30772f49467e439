//! A small quantized model from a GGUF file. The Python tests compare the CPU's logits and wgpu's with Transformers'.

mod seeded;

use anyhow::Result;
use polyop::{DType, Device, Transfer};
use polyop_models::llama::Model;

/// Does `test` with the name of the model's file.
fn with_file(test: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let file = tempfile::Builder::new().suffix(".gguf").tempfile()?;
    seeded::llama()?.build_to_file(file.path())?;
    test(&file.path().to_string_lossy())
}

#[track_caller]
fn assert_close(found: &[f32], wanted: &[f32]) {
    let error: f32 = found.iter().zip(wanted).map(|(a, b)| (a - b).powi(2)).sum();
    let norm: f32 = wanted.iter().map(|logit| logit * logit).sum();
    // Each product rounds its input to 8 bits, except in a GPU's prompt.
    assert!(found.len() == wanted.len() && norm > 0.0 && (error / norm).sqrt() < 0.03, "{error} in {norm}");
}

#[test]
fn a_text_gives_the_same_logits_at_once_and_token_by_token() -> Result<()> {
    with_file(|name| {
        let model = Model::open(name)?;
        let tokens = model.text()?.plain(&"Ac ab".repeat(7))?;
        assert_eq!(tokens, [0, 34, 63].repeat(7));
        let mut network = model.load(tokens.len(), DType::F32, Device::Cpu)?;
        let at_once = network.all_logits(&tokens)?;
        network.rewind_to(&[]);
        let one_by_one =
            tokens.iter().map(|&token| network.all_logits(&[token])).collect::<Result<Vec<_>>>()?;
        assert_close(&one_by_one.concat(), &at_once);
        network.rewind_to(&[]);
        assert_close(&network.next(&tokens)?.to(Device::Cpu)?.to_vec()?, &one_by_one[tokens.len() - 1]);
        Ok(())
    })
}

#[test]
#[cfg(all(feature = "gpus", target_os = "linux"))]
fn a_prompt_and_a_next_token_give_the_cpus_logits_on_the_cuda_emulator() -> Result<()> {
    with_file(|name| {
        let logits = |device: Device| {
            let mut network = Model::open(name)?.load(40, DType::F16, device)?;
            let after_prompt = network.all_logits(&Vec::from_iter(0..20))?;
            anyhow::Ok([after_prompt, network.next(&[7])?.to(Device::Cpu)?.to_vec()?])
        };
        let (_emulator, gpu) = polyop_emulator::Emulator::attach(polyop_emulator::Model::new(132));
        logits(gpu)?
            .iter()
            .zip(logits(Device::Cpu)?)
            .for_each(|(found, wanted)| assert_close(found, &wanted));
        Ok(())
    })
}
