//! A model's files: in a folder, or else downloaded once from the Hugging Face Hub.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::{RootCerts, TlsConfig};

/// The path of the file `name` of `model`, which is a folder or a name such as `timm/resnet18.a1_in1k`.
pub fn file(model: &str, name: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        let path = Path::new(model).join(name);
        ensure!(path.is_file(), "the folder {model} has no {name}");
        return Ok(path);
    }
    let words: Vec<_> = model.split('/').collect();
    let is_name = words.len() == 2 && words.iter().all(|word| word.starts_with(char::is_alphanumeric));
    ensure!(is_name, "{model} is neither a folder nor a name of the form owner/model");

    let home = env::home_dir().context("there is no home folder to keep downloads in")?;
    let folder = home.join(".cache/polyop/models").join(model);
    if !folder.join(name).exists() {
        let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!("{hub}/{model}/resolve/main/{name}");
        download(&url, &folder, name).with_context(|| {
            format!("{url} can't be downloaded. Offline, pass a folder that has {name} as --model")
        })?;
    }
    Ok(folder.join(name))
}

/// The path of a model that is one file: `name` itself, or the download of a name such as `owner/model/file.gguf`.
pub fn single_file(name: &str) -> Result<PathBuf> {
    match name.rsplit_once('/').filter(|_| !Path::new(name).exists()) {
        Some((model, own)) => file(model, own),
        None => Ok(name.into()),
    }
}

/// The contents of a JSON file of `model`.
pub fn json(model: &str, name: &str) -> Result<serde_json::Value> {
    let path = file(model, name)?;
    serde_json::from_slice(&fs::read(&path)?).with_context(|| format!("{} is no JSON", path.display()))
}

/// The file gets its name only once it is whole.
fn download(url: &str, folder: &Path, name: &str) -> Result<()> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and these files are public")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let request = ureq::get(url).config().tls_config(tls).timeout_connect(Some(Duration::from_secs(20)));
    let body = request.build().call()?.into_body();
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
    eprintln!("downloading {url}");
    fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut bar.with_message(name.to_owned()).wrap_read(body.into_reader()), &mut partial)?;
    Ok(partial.persist(folder.join(name)).map(drop)?)
}
