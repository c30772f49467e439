//! .safetensors. Only the header and the wanted entry are read, so a model's file may be of any size.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use polyop::{DType, Layout, Tensor, Transfer};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorView},
};

const DTYPES: [(DType, Dtype); 9] = [
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F64, Dtype::F64),
    (DType::I8, Dtype::I8),
    (DType::U8, Dtype::U8),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::Bool, Dtype::BOOL),
];

pub(super) fn read(mut file: File, size: u64, entry: Option<&str>) -> Result<Tensor> {
    let mut len = [0; 8];
    file.read_exact(&mut len).context("too short for a .safetensors file")?;
    let len = u64::from_le_bytes(len);
    let Some(available) = size.saturating_sub(8).checked_sub(len) else {
        bail!("the header claims {len} bytes, but the file holds {size}");
    };
    let header = std::io::BufReader::new((&file).take(len));
    let metadata: Metadata = serde_json::from_reader(header).context("the header is unreadable")?;
    let claimed = metadata.data_len();
    ensure!(
        claimed as u64 <= available,
        "the header claims {claimed} bytes of data, but the file holds {available}"
    );

    let mut names = metadata.offset_keys();
    let info = entry
        .or(names.first().filter(|_| names.len() == 1).map(String::as_str))
        .and_then(|name| metadata.info(name));
    let Some(info) = info else {
        names.sort();
        let (wanted, more) =
            (entry.map_or("needs :ENTRY".into(), |name| format!("has no entry `{name}`")), names.len() > 12);
        bail!(
            "{wanted}; it has: {}{}",
            names[..names.len().min(12)].join(", "),
            if more { ", …" } else { "" }
        );
    };
    let Some(&(dtype, _)) = DTYPES.iter().find(|(_, theirs)| *theirs == info.dtype) else {
        bail!("the entry holds {}, which is none of polyop's dtypes", info.dtype);
    };
    let (start, end) = info.data_offsets;
    file.seek(SeekFrom::Start(8 + len + start as u64))?;
    super::read_elements(file, (end - start) as u64, dtype, Layout::contiguous(&info.shape)?, false)
}

/// Replaces `path` in one step, so that it is never seen half written.
pub(crate) fn save(path: &Path, entries: &[(String, &Tensor)]) -> Result<()> {
    let write = || {
        let mut contiguous = Vec::new();
        for &(_, tensor) in entries {
            let mut copy = Tensor::zeros(tensor.dtype(), tensor.shape())?;
            tensor.copy_to(&mut copy)?;
            contiguous.push(copy);
        }
        let mut views = Vec::new();
        for ((name, _), tensor) in entries.iter().zip(&contiguous) {
            let (_, dtype) =
                DTYPES.iter().find(|(ours, _)| *ours == tensor.dtype()).context("a dtype can't be stored")?;
            views.push((name, TensorView::new(*dtype, tensor.shape().to_vec(), tensor.as_bytes()?)?));
        }

        let mut builder = tempfile::Builder::new();
        // As for any new file, less the umask. A temporary file would be private.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(&safetensors::serialize(views, None)?)?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(|error| error.error)?;
        anyhow::Ok(())
    };
    write().with_context(|| path.display().to_string())
}
