//! From text and conversations to tokens: the tokenizer, the chat template and the end tokens.

use std::fs;

use anyhow::{Context, Error, Result};
use gguf_rs_lib::format::{Metadata, MetadataValue};
use minijinja::{Environment, ErrorKind, context, syntax::SyntaxConfig};
use serde_json::Value;
use tokenizers::{EncodeOptions, Tokenizer};

use super::gguf_tokenizer::{CONTROL, array, tokenizer};
use crate::hub;

/// For a model that has no template of its own.
const CHAT_ML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";

/// Control tokens that end a reply, though many GGUF files do not list them as such.
const END_MARKS: [&str; 5] = ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"];

/// One turn of a conversation.
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: &'static str,
    /// What was said.
    pub content: String,
}

/// What turns text into a model's tokens and back.
pub struct Text {
    /// It also decodes.
    pub tokenizer: Tokenizer,
    /// Any of these ends a reply.
    pub end_tokens: Vec<u32>,
    /// What goes before a plain text, unless the tokenizer adds that itself.
    first_token: Option<u32>,
    /// A Jinja template, and the texts of the tokens that it may name.
    template: Option<String>,
    bos_token: String,
    eos_token: String,
}

impl Text {
    pub(super) fn of_gguf(metadata: &Metadata) -> Result<Self> {
        let tokens = array(metadata, "tokens", MetadataValue::as_str)?;
        let types = array(metadata, "token_type", MetadataValue::as_i64)?;
        let id = |name: &str| Some(metadata.get_u64(&format!("tokenizer.ggml.{name}_token_id"))? as u32);
        let text = |name: &str| {
            id(name).and_then(|id| tokens.get(id as usize)).map_or(String::new(), |&text| text.into())
        };
        let marks = (0..)
            .zip(tokens.iter().zip(&types))
            .filter(|(_, (token, kind))| **kind == CONTROL && END_MARKS.contains(token));
        let starts_by_default = metadata.get_string("tokenizer.ggml.model") == Some("llama")
            || metadata.get_string("tokenizer.ggml.pre").is_some_and(|name| name.starts_with("llama"));
        Ok(Self {
            tokenizer: tokenizer(metadata, &tokens, &types)?,
            end_tokens: ["eos", "eot", "eom"]
                .into_iter()
                .filter_map(id)
                .chain(marks.map(|(id, _)| id))
                .collect(),
            first_token: id("bos")
                .filter(|_| metadata.get_bool("tokenizer.ggml.add_bos_token").unwrap_or(starts_by_default)),
            template: metadata.get_string("tokenizer.chat_template").map(String::from),
            bos_token: text("bos"),
            eos_token: text("eos"),
        })
    }

    /// From the files of Transformers. Those other than `tokenizer.json` and `config.json` may be missing.
    pub(super) fn of_folder(model: &str) -> Result<Self> {
        let optional =
            |name: &str| hub::file(model, name).map_or(Ok(Value::Null), |_| hub::json(model, name));
        let (config, settings) = (hub::json(model, "config.json")?, optional("tokenizer_config.json")?);
        let end_tokens = [config, optional("generation_config.json")?].into_iter().flat_map(|json| {
            let ids = json["eos_token_id"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![json["eos_token_id"].clone()]);
            ids.into_iter().filter_map(|id| Some(id.as_u64()? as u32))
        });
        let template = match settings["chat_template"].as_str() {
            Some(template) => Some(template.into()),
            None => hub::file(model, "chat_template.jinja").ok().map(fs::read_to_string).transpose()?,
        };
        let text = |name: &str| {
            settings[name].as_str().or(settings[name]["content"].as_str()).unwrap_or_default().into()
        };
        Ok(Self {
            tokenizer: tokenizers::from_file(hub::file(model, "tokenizer.json")?)
                .map_err(Error::from_boxed)?,
            end_tokens: end_tokens.collect(),
            first_token: None,
            template,
            bos_token: text("bos_token"),
            eos_token: text("eos_token"),
        })
    }

    fn encode(&self, text: &str, is_plain: bool) -> Result<Vec<u32>> {
        let options = EncodeOptions::default().with_add_special_tokens(is_plain);
        let encoded = self.tokenizer.encode(text, &options).wait().map_err(Error::from_boxed)?;
        Ok(self.first_token.filter(|_| is_plain).iter().chain(encoded[0].ids()).copied().collect())
    }

    /// The tokens of a text that is to be continued.
    pub fn plain(&self, text: &str) -> Result<Vec<u32>> {
        self.encode(text, true)
    }

    /// The tokens of a conversation, up to where the assistant's reply starts.
    pub fn conversation(&self, messages: &[Message]) -> Result<Vec<u32>> {
        // These are the settings and the functions that Transformers gives a template.
        let mut jinja = Environment::new();
        let has_own = self.template.is_some();
        jinja.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .keep_trailing_newline(!has_own)
                .build()?,
        );
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let messages = Vec::from_iter(
            messages.iter().map(|it| context! { role => it.role, content => it.content.as_str() }),
        );
        let (bos_token, eos_token) = (self.bos_token.as_str(), self.eos_token.as_str());
        let values = context! { messages, bos_token, eos_token, add_generation_prompt => true };
        let text = jinja.render_str(self.template.as_deref().unwrap_or(CHAT_ML), values);
        self.encode(&text.context("the model's chat template fails")?, false)
    }
}
