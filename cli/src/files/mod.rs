//! Tensors in files. Every error names its file, and no size in a header is believed before it is checked.

mod npy;
mod safetensors;

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use polyop::{DType, Layout, Tensor};

pub(crate) use self::safetensors::save;

/// Reads `x.npy`, `model.safetensors:entry`, or a .safetensors file that has one entry.
pub(crate) fn load(source: &str) -> Result<Tensor> {
    const SAFETENSORS: &str = ".safetensors";
    let lowercase = source.to_ascii_lowercase();
    // The entry's name may have colons of its own, and so may the path.
    let (path, entry) = match lowercase.find(".safetensors:") {
        Some(at) => (&source[..at + SAFETENSORS.len()], Some(&source[at + SAFETENSORS.len() + 1..])),
        None => (source, None),
    };
    let read = || {
        let is_npy = entry.is_none() && lowercase.ends_with(".npy");
        if !is_npy && entry.is_none() && !lowercase.ends_with(SAFETENSORS) {
            bail!("a tensor must be FILE.npy or FILE.safetensors:ENTRY");
        }
        let file = File::open(Path::new(path))?;
        let size = file.metadata()?.len();
        if is_npy { npy::read(file, size) } else { safetensors::read(file, size, entry) }
    };
    read().with_context(|| path.to_owned())
}

/// Reads the elements of a dense tensor, of which the file has `available` bytes left.
fn read_elements(
    mut file: impl Read,
    available: u64,
    dtype: DType,
    layout: Layout,
    big_endian: bool,
) -> Result<Tensor> {
    let (size, bytes) = (dtype.size_in_bytes(), layout.len() * dtype.size_in_bytes());
    ensure!(
        bytes as u64 <= available,
        "the header claims {bytes} bytes of data, but the file holds {available}"
    );
    let mut tensor = Tensor::zeros_with_layout(dtype, layout)?;
    file.read_exact(tensor.as_mut_bytes()?)?;
    if big_endian != cfg!(target_endian = "big") {
        tensor.as_mut_bytes()?.chunks_mut(size).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}
