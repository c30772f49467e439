//! Rebuilds a tokenizer from the vocabulary in a GGUF file, out of the parts of the `tokenizers` crate.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use gguf_rs_lib::format::{Metadata, MetadataValue};
use tokenizers::{
    SplitDelimiterBehavior, Tokenizer,
    decoders::{ByteFallback, ByteLevelDecoder, Decoder, Fuse, ReplaceDecoder, Strip},
    models::bpe::{BPE, BpeConfig},
    normalizers::{Prepend, Replace},
    pipeline::{Model, Normalizer, NormalizerChain, PostProcessor, PreTokenizer},
    pre_tokenizers::{Digits, Sequence, Split, SplitPattern},
    vocab::{AddedToken, AddedVocabulary},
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

/// What a text goes through before BPE, and what its tokens go through to become a text again.
struct Steps {
    normalizers: Vec<Normalizer>,
    pre_tokenizer: PreTokenizer,
    decoder: Decoder,
}

/// The pattern by which GPT-2 splits words.
const GPT_2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// The pattern by which Llama 3 and Qwen split words. They differ in how many `digits` stay together.
fn llama_3_words(digits: &str) -> String {
    format!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
}

fn split(pattern: &str) -> Result<PreTokenizer> {
    let split = Split::new(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false);
    split.map(PreTokenizer::Split).map_err(Error::from_boxed)
}

fn owned((left, right): (&str, &str)) -> (String, String) {
    (left.into(), right.into())
}

/// Byte-level BPE, as in GPT-2. The file names the way in which the text is split first.
fn byte_level(metadata: &Metadata, bpe: &mut BpeConfig) -> Result<Steps> {
    let name = metadata.get_string("tokenizer.ggml.pre").unwrap_or("gpt-2");
    let is_llama_3 = ["llama-bpe", "llama3", "llama-v3"].contains(&name);
    let pre_tokenizer = match name {
        "gpt-2" | "default" => split(GPT_2_WORDS)?,
        "smollm" => PreTokenizer::Sequence(Sequence::new(vec![
            PreTokenizer::Digits(Digits::new(true)),
            split(GPT_2_WORDS)?,
        ])),
        "qwen2" | "deepseek-r1-qwen" => split(&llama_3_words(r"\p{N}"))?,
        _ if is_llama_3 => split(&llama_3_words(r"\p{N}{1,3}"))?,
        _ => bail!("the pre-tokenizer is {name}, which this program does not know"),
    };
    bpe.merges = array(metadata, "merges", |merge| merge.as_str()?.split_once(' ').map(owned))?;
    bpe.byte_level = true;
    bpe.ignore_merges = is_llama_3;
    Ok(Steps { normalizers: Vec::new(), pre_tokenizer, decoder: Decoder::ByteLevel(ByteLevelDecoder::new()) })
}

/// SentencePiece's BPE, as in Llama 2. It merges the two neighbours whose union has the highest score.
fn sentence_piece(metadata: &Metadata, tokens: &[&str], bpe: &mut BpeConfig) -> Result<Steps> {
    let scores = array(metadata, "scores", MetadataValue::as_f64)?;
    ensure!(scores.len() == tokens.len(), "the file has {} scores for {} tokens", scores.len(), tokens.len());
    let mut by_score = Vec::from_iter(tokens.iter().zip(scores));
    by_score.sort_by(|a, b| b.1.total_cmp(&a.1));
    let halves =
        by_score.iter().flat_map(|(token, _)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
    bpe.merges = halves
        .filter(|&(left, right)| bpe.vocab.contains_key(left) && bpe.vocab.contains_key(right))
        .map(owned)
        .collect();
    bpe.byte_fallback = true;
    let has_prefix = metadata.get_bool("tokenizer.ggml.add_space_prefix").unwrap_or(true);
    let normalizers = vec![
        Normalizer::Prepend(Prepend::new("▁".repeat(has_prefix.into()))),
        Normalizer::Replace(Replace::new(" ", "▁").map_err(Error::from_boxed)?),
    ];
    let decoder = Decoder::Sequence(vec![
        Decoder::Replace(ReplaceDecoder::new("▁", " ").map_err(Error::from_boxed)?),
        Decoder::ByteFallback(ByteFallback::new()),
        Decoder::Fuse(Fuse::new()),
        Decoder::Strip(Strip::new(' ', has_prefix.into(), 0)),
    ]);
    Ok(Steps { normalizers, pre_tokenizer: PreTokenizer::None, decoder })
}

/// `types` has GGUF's type of each of the `tokens`.
pub(super) fn tokenizer(metadata: &Metadata, tokens: &[&str], types: &[i64]) -> Result<Tokenizer> {
    let mut bpe = BpeConfig::default();
    bpe.vocab = tokens.iter().map(|&token| token.into()).zip(0..).collect();
    // A cache of words would take 2 MiB, and pays only on far more text than a prompt has.
    bpe.cache_capacity = 0;
    let Steps { normalizers, pre_tokenizer, decoder } =
        match metadata.get_string("tokenizer.ggml.model").unwrap_or("missing") {
            "gpt2" => byte_level(metadata, &mut bpe)?,
            "llama" => sentence_piece(metadata, tokens, &mut bpe)?,
            other => bail!("the tokenizer's model is {other}, but this program knows only gpt2 and llama"),
        };
    let whole = tokens.iter().zip(types).filter(|(_, kind)| [CONTROL, USER_DEFINED].contains(kind));
    let whole = whole.map(|(&token, &kind)| AddedToken::from(token, kind == CONTROL).normalized(false));
    let mut added = AddedVocabulary::new();
    added
        .add_tokens(
            whole,
            tokens.len(),
            |token| bpe.vocab.get(token).copied(),
            Some(&NormalizerChain(&normalizers)),
        )
        .map_err(Error::from_boxed)?;
    let model = Model::BPE(BPE::from_config(bpe).map_err(Error::from_boxed)?);
    let (roles, padding, truncation) = (BTreeMap::new(), None, None);
    Ok(Tokenizer::from_parts(
        added,
        normalizers,
        None,
        pre_tokenizer,
        model,
        PostProcessor::default(),
        Some(decoder),
        roles,
        padding,
        truncation,
    ))
}
