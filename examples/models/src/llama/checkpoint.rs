//! The tensors of a GGUF file or of some safetensors files, which stay in their own dtypes in a memory map.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{Cursor, Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use gguf_rs_lib::{format::Metadata, reader::GGUFFileReader};
use memmap2::Mmap;
use polyop::{DType, Device, Layout, QuantFormat, Tensor, extend::Choice, memory::Buffer};
use safetensors::SafeTensors;

use crate::hub;

/// GGUF's name for each part of a name in Transformers. The network knows only GGUF's.
const RENAMED: [(&str, &str); 15] = [
    ("model.embed_tokens.", "token_embd."),
    ("model.norm.", "output_norm."),
    ("lm_head.", "output."),
    ("model.layers.", "blk."),
    (".input_layernorm.", ".attn_norm."),
    (".post_attention_layernorm.", ".ffn_norm."),
    (".self_attn.q_proj.", ".attn_q."),
    (".self_attn.k_proj.", ".attn_k."),
    (".self_attn.v_proj.", ".attn_v."),
    (".self_attn.o_proj.", ".attn_output."),
    (".self_attn.q_norm.", ".attn_q_norm."),
    (".self_attn.k_norm.", ".attn_k_norm."),
    (".mlp.gate_proj.", ".ffn_gate."),
    (".mlp.up_proj.", ".ffn_up."),
    (".mlp.down_proj.", ".ffn_down."),
];

struct MappedFile {
    file: File,
    map: Mmap,
}

/// Some bytes of a mapped file.
#[derive(Clone)]
struct Mapped(Arc<MappedFile>, Range<usize>);

// SAFETY: the map keeps the bytes where they are, and the tensors over it are never written.
unsafe impl Buffer for Mapped {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn size_in_bytes(&self) -> usize {
        self.1.len()
    }

    fn address(&self) -> *mut u8 {
        self.0.map[self.1.clone()].as_ptr().cast_mut()
    }
}

fn map(path: &Path) -> Result<Arc<MappedFile>> {
    // SAFETY: as with any program that maps its weights, the file must not change while this runs.
    let mapped = File::open(path).and_then(|file| Ok(MappedFile { map: unsafe { Mmap::map(&file)? }, file }));
    mapped.map(Arc::new).with_context(|| path.display().to_string())
}

/// One tensor of a file.
pub(super) struct Stored {
    /// Its name in the file.
    name: String,
    /// A dtype or a block format, in lower case.
    kind: String,
    pub shape: Vec<usize>,
    bytes: Mapped,
}

impl Stored {
    pub(super) fn format(&self) -> Option<QuantFormat> {
        QuantFormat::ALL.iter().copied().find(|format| format.name() == self.kind)
    }

    /// The tensor over the map. In a block format, its last dimension is the bytes of a row.
    pub(super) fn tensor(&self) -> Result<Tensor> {
        let (mut shape, Self { name, kind, .. }) = (self.shape.clone(), self);
        let dtype = match (self.format(), shape.last_mut(), kind.as_str()) {
            (Some(format), Some(last), _) => {
                *last = *last / format.block_len() * format.block_size_in_bytes();
                DType::U8
            }
            (_, _, "f32" | "f16" | "bf16") => kind.parse()?,
            _ => bail!("{name} is stored as {kind}, which is no format that polyop has"),
        };
        Ok(Tensor::from_buffer(self.bytes.clone(), dtype, Layout::contiguous(&shape)?)?)
    }

    /// Some rows of a matrix. They are read from the file, since the map would keep the pages around each in memory too.
    pub(super) fn rows(&self, indices: &[u32]) -> Result<Tensor> {
        let (whole, mut file) = (self.tensor()?, &self.bytes.0.file);
        let mut rows = Tensor::zeros(whole.dtype(), &[indices.len(), whole.shape()[1]])?;
        let row_bytes = whole.size_in_bytes() / whole.shape()[0];
        for (&index, row) in indices.iter().zip(rows.as_mut_bytes()?.chunks_mut(row_bytes)) {
            file.seek(SeekFrom::Start((self.bytes.1.start + index as usize * row_bytes) as u64))?;
            file.read_exact(row)?;
        }
        Ok(rows)
    }

    /// Gives the pages of its file back to the system, once it has been packed or copied. That includes the pages around it, which were
    /// mapped along with its own. They are read again if they are needed after all.
    pub(super) fn release(&self) -> Result<()> {
        // SAFETY: the map is shared and read-only, so the pages come back with the same contents.
        #[cfg(unix)]
        unsafe {
            self.bytes.0.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed)?
        };
        Ok(())
    }
}

/// The tensors that have not been taken yet, by GGUF's names.
pub(super) struct Checkpoint(BTreeMap<String, Stored>);

impl Checkpoint {
    pub(super) fn of_gguf(path: &Path) -> Result<(Metadata, Self)> {
        let (map, mut tensors) = (map(path)?, BTreeMap::new());
        // The reader checks every size against the file before it allocates.
        let reader = GGUFFileReader::new(Cursor::new(&map.map[..]));
        let reader = reader.with_context(|| format!("{} is cut short or damaged", path.display()))?;
        for info in reader.tensor_infos() {
            let start = (reader.tensor_data_offset() + info.data_offset()) as usize;
            let stored = Stored {
                name: info.name().into(),
                kind: info.tensor_type().name().to_lowercase(),
                shape: info.shape().dims().iter().rev().map(|&size| size as usize).collect(),
                bytes: Mapped(map.clone(), start..start + info.checked_expected_data_size()? as usize),
            };
            tensors.insert(stored.name.clone(), stored);
        }
        Ok((reader.metadata().clone(), Self(tensors)))
    }

    /// From `model.safetensors`, or else from the files that its index lists.
    pub(super) fn of_safetensors(model: &str) -> Result<Self> {
        let paths = hub::file(model, "model.safetensors").map(|path| vec![path]).or_else(|error| {
            let index = hub::json(model, "model.safetensors.index.json").map_err(|_| error)?;
            let files =
                index["weight_map"].as_object().context("the index of the weights has no weight_map")?;
            let names = BTreeSet::from_iter(files.values().filter_map(|name| name.as_str()));
            let path_of = |name: &str| {
                ensure!(
                    Path::new(name).file_name() == Some(name.as_ref()),
                    "the index lists {name}, which is no file's name"
                );
                hub::file(model, name)
            };
            names.into_iter().map(path_of).collect()
        })?;
        let mut tensors = BTreeMap::new();
        for path in paths {
            let map = map(&path)?;
            let header = SafeTensors::read_metadata(&map.map);
            let (header_len, header) =
                header.with_context(|| format!("{} is cut short or damaged", path.display()))?;
            let data_start = size_of::<u64>() + header_len;
            // Older files have RoPE's frequencies, which follow from the config.
            for (name, info) in
                header.tensors().into_iter().filter(|(name, _)| !name.ends_with("rotary_emb.inv_freq"))
            {
                let bytes =
                    Mapped(map.clone(), data_start + info.data_offsets.0..data_start + info.data_offsets.1);
                let renamed =
                    RENAMED.iter().fold(name.clone(), |name, (theirs, ours)| name.replace(theirs, ours));
                tensors.insert(
                    renamed,
                    Stored {
                        name,
                        kind: info.dtype.to_string().to_lowercase(),
                        shape: info.shape.clone(),
                        bytes,
                    },
                );
            }
        }
        Ok(Self(tensors))
    }

    /// The first size of a tensor.
    pub(super) fn rows_of(&self, name: &str) -> Option<usize> {
        self.0.get(name)?.shape.first().copied()
    }

    /// Gives a tensor away, which must have `shape`.
    pub(super) fn take(&mut self, name: &str, shape: &[usize]) -> Result<Stored> {
        let stored = self.0.remove(name).with_context(|| format!("the weights have no {name}"))?;
        ensure!(
            stored.shape == shape,
            "{} has shape {:?}, but the model's sizes make it {shape:?}",
            stored.name,
            stored.shape
        );
        Ok(stored)
    }

    /// Refuses a tensor that has not been taken. The model would compute something else without it.
    pub(super) fn finish(self) -> Result<()> {
        self.0
            .values()
            .next()
            .map_or(Ok(()), |stored| bail!("the tensor {} is unknown in this architecture", stored.name))
    }
}
