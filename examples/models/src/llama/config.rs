//! A model's hyperparameters, from Transformers' `config.json` or from the metadata of a GGUF file.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use gguf_rs_lib::format::Metadata;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Architecture {
    Llama,
    /// It has biases on the query, the key and the value.
    Qwen2,
    /// It normalizes each head of the query and the key.
    Qwen3,
}

impl Architecture {
    fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "llama" => Self::Llama,
            "qwen2" => Self::Qwen2,
            "qwen3" => Self::Qwen3,
            _ => bail!("the architecture is {name}, but this program knows only llama, qwen2 and qwen3"),
        })
    }
}

/// How RoPE's frequencies are lowered for a longer context.
#[derive(Clone, Copy)]
enum RopeScaling {
    /// All are divided by a factor.
    Linear(f64),
    /// Llama 3's: only those that turn fewer than `low` times in the original context are. Up to `high` turns, the factor fades to 1.
    Llama3 { factor: f64, low: f64, high: f64, context: f64 },
}

pub(super) struct Config {
    pub architecture: Architecture,
    pub layers: usize,
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub eps: f64,
    /// Whether RoPE turns neighbouring features. The converter to GGUF permutes a Llama's weights for that.
    pub rope_is_interleaved: bool,
    rope_base: f64,
    rope_scaling: RopeScaling,
}

/// A size that the file must give, and that no product of two can overflow.
fn size(name: &str, value: Option<u64>) -> Result<usize> {
    let value = value.with_context(|| format!("the model does not give its {name}"))?;
    ensure!((1..1 << 24).contains(&value), "{name} is {value}, which no model has");
    Ok(value as usize)
}

impl Config {
    pub(super) fn of_json(json: &Value) -> Result<Self> {
        let architecture = Architecture::named(json["model_type"].as_str().unwrap_or("llama"))?;
        let activation = json["hidden_act"].as_str().unwrap_or("silu");
        ensure!(activation == "silu", "hidden_act is {activation}, but this program has only silu");
        ensure!(json["use_sliding_window"] != true, "use_sliding_window is set, which this program lacks");
        let size_or = |name: &str, default: Option<usize>| {
            size(name, json[name].as_u64().or(default.map(|it| it as u64)))
        };
        let (hidden, heads) = (size_or("hidden_size", None)?, size_or("num_attention_heads", None)?);

        let rope =
            if json["rope_scaling"].is_null() { &json["rope_parameters"] } else { &json["rope_scaling"] };
        let of_rope = |name: &str| rope[name].as_f64().or(json[name].as_f64());
        let needed = |name: &str| of_rope(name).with_context(|| format!("config.json has no {name}"));
        ensure!(
            of_rope("partial_rotary_factor").is_none_or(|part| part == 1.0),
            "RoPE turns only a part of each head"
        );
        let rope_scaling = match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
            "default" => RopeScaling::Linear(1.0),
            "linear" => RopeScaling::Linear(needed("factor")?),
            "llama3" => RopeScaling::Llama3 {
                factor: needed("factor")?,
                low: needed("low_freq_factor")?,
                high: needed("high_freq_factor")?,
                context: needed("original_max_position_embeddings")?,
            },
            other => bail!("the rope scaling is {other}, but this program knows only linear and llama3"),
        };
        Ok(Self {
            architecture,
            layers: size_or("num_hidden_layers", None)?,
            hidden,
            heads,
            kv_heads: size_or("num_key_value_heads", Some(heads))?,
            head_dim: size_or("head_dim", Some(hidden / heads))?,
            eps: needed("rms_norm_eps")?,
            rope_is_interleaved: false,
            rope_base: of_rope("rope_theta").unwrap_or(10_000.0),
            rope_scaling,
        })
    }

    /// Llama 3's scaling is no part of it there, but the tensor `rope_freqs`.
    pub(super) fn of_gguf(metadata: &Metadata) -> Result<Self> {
        let prefix = metadata.get_string("general.architecture").context("the file names no architecture")?;
        let architecture = Architecture::named(prefix)?;
        let get = |name: &str| metadata.get(&format!("{prefix}.{name}"));
        let size_or = |name: &str, default: Option<usize>| {
            size(name, get(name).map_or(default.map(|it| it as u64), |value| value.as_u64()))
        };
        let real = |name: &str| get(name).and_then(|value| value.as_f64());
        let (hidden, heads) = (size_or("embedding_length", None)?, size_or("attention.head_count", None)?);
        let head_dim = size_or("attention.key_length", Some(hidden / heads))?;
        ensure!(
            size_or("rope.dimension_count", Some(head_dim))? == head_dim,
            "RoPE turns only a part of each head"
        );
        let factor = match get("rope.scaling.type").and_then(|value| value.as_str()).unwrap_or("linear") {
            "none" => 1.0,
            "linear" => real("rope.scaling.factor").or(real("rope.scale_linear")).unwrap_or(1.0),
            other => bail!("the rope scaling is {other}, but this program knows only linear and llama3"),
        };
        Ok(Self {
            architecture,
            layers: size_or("block_count", None)?,
            hidden,
            heads,
            kv_heads: size_or("attention.head_count_kv", Some(heads))?,
            head_dim,
            eps: real("attention.layer_norm_rms_epsilon").context("the model does not give its epsilon")?,
            rope_is_interleaved: architecture == Architecture::Llama,
            rope_base: real("rope.freq_base").unwrap_or(10_000.0),
            rope_scaling: RopeScaling::Linear(factor),
        })
    }

    /// The angle by which a `pair` of features turns from one position to the next.
    pub(super) fn rope_frequency(&self, pair: usize) -> f64 {
        let frequency = self.rope_base.powf(-2.0 * pair as f64 / self.head_dim as f64);
        match self.rope_scaling {
            RopeScaling::Linear(factor) => frequency / factor,
            RopeScaling::Llama3 { factor, low, high, context } => {
                let unscaled = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (unscaled + (1.0 - unscaled) / factor)
            }
        }
    }
}
