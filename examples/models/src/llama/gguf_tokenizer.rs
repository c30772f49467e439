//! Rebuilds a tokenizer from the vocabulary in a GGUF file. The steps around its BPE model are described in the JSON that the
//! `tokenizers` crate reads. The model itself is not, since that would take several times its memory.

use anyhow::{Context, Error, Result, bail, ensure};
use gguf_rs_lib::format::{Metadata, MetadataValue};
use serde_json::{Value, json};
use tokenizers::{
    AddedToken, Tokenizer,
    models::bpe::{BPE, BpeBuilder, Vocab},
};

/// GGUF's types of token that are found in the text before it is split. Control tokens are not printed.
pub(super) const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

/// The array `tokenizer.ggml.NAME`.
pub(super) fn array<'a, T>(
    metadata: &'a Metadata,
    name: &str,
    item: fn(&'a MetadataValue) -> Option<T>,
) -> Result<Vec<T>> {
    let items = match metadata.get(&format!("tokenizer.ggml.{name}")) {
        Some(MetadataValue::Array(array)) => array.values.iter().map(item).collect(),
        _ => None,
    };
    items.with_context(|| format!("the file has no tokenizer.ggml.{name}"))
}

/// The pattern by which Llama 3 and Qwen split words. They differ in how many `digits` stay together.
fn split_words(digits: &str) -> Value {
    let pattern = format!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    );
    json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false })
}

/// Byte-level BPE, as in GPT-2. The file names the way in which the text is split first.
fn byte_level(metadata: &Metadata, vocab: Vocab) -> Result<(BpeBuilder, Value)> {
    let bytes = |use_regex: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex });
    let name = metadata.get_string("tokenizer.ggml.pre").unwrap_or("gpt-2");
    let is_llama_3 = ["llama-bpe", "llama3", "llama-v3"].contains(&name);
    let splits = match name {
        "gpt-2" | "default" => vec![bytes(true)],
        "smollm" => vec![json!({ "type": "Digits", "individual_digits": true }), bytes(true)],
        "qwen2" | "deepseek-r1-qwen" => vec![split_words(r"\p{N}"), bytes(false)],
        _ if is_llama_3 => vec![split_words(r"\p{N}{1,3}"), bytes(false)],
        _ => bail!("the pre-tokenizer is {name}, which this program does not know"),
    };
    let merges = array(metadata, "merges", |merge| merge.as_str()?.split_once(' ').map(owned))?;
    let steps =
        json!({ "pre_tokenizer": { "type": "Sequence", "pretokenizers": splits }, "decoder": bytes(true) });
    Ok((BPE::builder().vocab_and_merges(vocab, merges).ignore_merges(is_llama_3), steps))
}

fn owned((left, right): (&str, &str)) -> (String, String) {
    (left.into(), right.into())
}

/// SentencePiece's BPE, as in Llama 2. It merges the two neighbours whose union has the highest score.
fn sentence_piece(metadata: &Metadata, tokens: &[&str], vocab: Vocab) -> Result<(BpeBuilder, Value)> {
    let scores = array(metadata, "scores", MetadataValue::as_f64)?;
    ensure!(scores.len() == tokens.len(), "the file has {} scores for {} tokens", scores.len(), tokens.len());
    let mut by_score = Vec::from_iter(tokens.iter().zip(scores));
    by_score.sort_by(|a, b| b.1.total_cmp(&a.1));
    let halves =
        by_score.iter().flat_map(|(token, _)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
    let merges = halves
        .filter(|&(left, right)| vocab.contains_key(left) && vocab.contains_key(right))
        .map(owned)
        .collect();
    let has_prefix = metadata.get_bool("tokenizer.ggml.add_space_prefix").unwrap_or(true);
    let replace =
        |from: &str, to: &str| json!({ "type": "Replace", "pattern": { "String": from }, "content": to });
    let prefix = json!({ "type": "Prepend", "prepend": if has_prefix { "▁" } else { "" } });
    let strip = json!({ "type": "Strip", "content": " ", "start": usize::from(has_prefix), "stop": 0 });
    let steps = json!({
        "normalizer": { "type": "Sequence", "normalizers": [prefix, replace(" ", "▁")] },
        "decoder": { "type": "Sequence", "decoders": [replace("▁", " "), { "type": "ByteFallback" }, { "type": "Fuse" }, strip] },
    });
    Ok((BPE::builder().vocab_and_merges(vocab, merges).byte_fallback(true), steps))
}

/// `types` has GGUF's type of each of the `tokens`.
pub(super) fn tokenizer(metadata: &Metadata, tokens: &[&str], types: &[i64]) -> Result<Tokenizer> {
    let vocab = tokens.iter().map(|&token| token.into()).zip(0..).collect();
    let (model, mut description) = match metadata.get_string("tokenizer.ggml.model").unwrap_or("missing") {
        "gpt2" => byte_level(metadata, vocab)?,
        "llama" => sentence_piece(metadata, tokens, vocab)?,
        other => bail!("the tokenizer's model is {other}, but this program knows only gpt2 and llama"),
    };
    description["model"] = json!({ "type": "BPE", "vocab": {}, "merges": [] });
    let mut tokenizer = Tokenizer::from_bytes(description.to_string()).map_err(Error::from_boxed)?;
    tokenizer.with_model(model.build().map_err(Error::from_boxed)?);
    let added = tokens.iter().zip(types).filter(|(_, kind)| [CONTROL, USER_DEFINED].contains(kind));
    tokenizer.add_tokens(&Vec::from_iter(
        added.map(|(&token, &kind)| AddedToken::from(token, kind == CONTROL).normalized(false)),
    ));
    Ok(tokenizer)
}
