//! NumPy's .npy, versions 1 to 3, in either order and either byte order.

use std::{fs::File, io::Read};

use anyhow::{Context, Result, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, TypeChar};
use polyop::{DType, Layout, Tensor};

/// A plain array's header has a dictionary and a tuple. The parser's time doubles with each level of nesting.
const MOST_BRACKETS: usize = 8;

/// The bytes from the magic string to the end of the header, whose length is checked before anything is allocated.
fn read_header(file: &mut File, size: u64) -> Result<Vec<u8>> {
    let mut header = vec![0; 12];
    file.read_exact(&mut header).context("too short for a .npy file")?;
    let len = match header[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => 10 + u64::from(u16::from_le_bytes([a, b])),
        [0x93, b'N', b'U', b'M', b'P', b'Y', 2 | 3, _, a, b, c, d] => {
            12 + u64::from(u32::from_le_bytes([a, b, c, d]))
        }
        _ => bail!("not a .npy file of version 1, 2 or 3"),
    };
    ensure!(len <= size, "the header claims {len} bytes, but the file holds {size}");
    file.take(len.saturating_sub(12)).read_to_end(&mut header)?;
    let brackets = header[10..].iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= MOST_BRACKETS, "the header describes no plain array of numbers");
    // The parser multiplies the sizes without a check.
    let text = String::from_utf8_lossy(&header[10..]);
    let mut numbers = text.split(|it: char| !it.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let product =
        numbers.try_fold(1_u64, |product, digits| product.checked_mul(digits.parse::<u64>().ok()?.max(1)));
    ensure!(product.is_some(), "the header claims more data than any file holds");
    Ok(header)
}

pub(super) fn read(mut file: File, size: u64) -> Result<Tensor> {
    let bytes = read_header(&mut file, size)?;
    let header = NpyHeader::from_reader(&bytes[..]).context("the header is unreadable")?;
    let npyz::DType::Plain(element) = header.dtype() else { bail!("holds records, not numbers") };
    let dtype = match (element.type_char(), element.size_field()) {
        (TypeChar::Float, 2) => DType::F16,
        (TypeChar::Float, 4) => DType::F32,
        (TypeChar::Float, 8) => DType::F64,
        (TypeChar::Int, 1) => DType::I8,
        (TypeChar::Int, 4) => DType::I32,
        (TypeChar::Int, 8) => DType::I64,
        (TypeChar::Uint, 1) => DType::U8,
        (TypeChar::Bool, 1) => DType::Bool,
        _ => bail!("holds {element}, which is none of polyop's dtypes"),
    };
    let mut shape =
        header.shape().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
    let layout = if header.order() == Order::Fortran {
        shape.reverse();
        Layout::contiguous(&shape)?.permuted(&(0..shape.len()).rev().collect::<Vec<_>>())?
    } else {
        Layout::contiguous(&shape)?
    };
    super::read_elements(
        file,
        size - bytes.len() as u64,
        dtype,
        layout,
        element.endianness() == Endianness::Big,
    )
}
