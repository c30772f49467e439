//! libFuzzer on the header of a GGUF file: the model is refused, or it reads a text without a panic.
#![no_main]

#[path = "../../../../examples/models/tests/seeded/mod.rs"]
mod seeded;

use std::{fs, sync::LazyLock};

use polyop::{DType, Device};
use polyop_models::llama::Model;

/// Enough for the seed's header. What follows is only weights, which are not worth mutating.
const HEADER_BYTES: usize = 2560;

static SEED: LazyLock<Vec<u8>> = LazyLock::new(|| seeded::llama().unwrap().build_to_bytes().unwrap().0);

fn generate(name: &str) -> anyhow::Result<()> {
    let model = Model::open(name)?;
    let tokens = model.text().and_then(|text| text.plain("Ac ab")).unwrap_or(vec![0, 1]);
    model.load(8, DType::F32, Device::Cpu)?.next(&tokens).map(drop)
}

libfuzzer_sys::fuzz_target!(
    init: fs::write("gguf/seed", &SEED[..HEADER_BYTES]).unwrap(),
    |header: &[u8]| {
        // Half of the files are cut short.
        let weights = if header.len().is_multiple_of(2) { &SEED[HEADER_BYTES..] } else { &[] };
        let file = tempfile::Builder::new().suffix(".gguf").tempfile().unwrap();
        fs::write(&file, [header, weights].concat()).unwrap();
        _ = generate(&file.path().to_string_lossy());
    }
);
