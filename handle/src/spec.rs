//! All that is known of a tensor without its address, and its text form.

use std::{fmt, ops::Deref, str::FromStr};

use crate::{
    device::Device,
    dtype::DType,
    error::{Error, Result},
    layout::Layout,
};

/// A tensor's dtype, layout and device. It dereferences to the [`Layout`].
///
/// Its text form, which leaves out the device, is `dtype:shape[:strides][:unaligned][:constant]`: `f32:8x3x32x32`,
/// `bf16:8x3x32x32:channels_last`, `f32:4x5:1,4`, `i64:scalar`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorSpec {
    layout: Layout,
    dtype: DType,
    device: Device,
    aligned: bool,
    constant: bool,
}

impl TensorSpec {
    /// An aligned tensor on the CPU.
    #[inline]
    pub const fn new(dtype: DType, layout: Layout) -> Self {
        Self { layout, dtype, device: Device::Cpu, aligned: true, constant: false }
    }

    /// The same with another dtype.
    #[must_use]
    pub const fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The same with another layout.
    #[must_use]
    pub const fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// The same on another device.
    #[must_use]
    pub const fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The same at an address that is, or is not, a multiple of the element size.
    #[must_use]
    pub const fn with_aligned(self, aligned: bool) -> Self {
        Self { aligned, ..self }
    }

    /// The same as a view of a [`Constant`](crate::Constant), or of any other tensor.
    #[must_use]
    pub const fn with_constant(self, constant: bool) -> Self {
        Self { constant, ..self }
    }

    /// Whether it is a [`Constant`](crate::Constant), or a view of one.
    #[inline]
    pub const fn is_constant(&self) -> bool {
        self.constant
    }

    /// The type of the elements.
    #[inline]
    pub const fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape and strides.
    #[inline]
    pub const fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Where the elements are.
    #[inline]
    pub const fn device(&self) -> Device {
        self.device
    }

    /// Whether the address is a multiple of the element size.
    #[inline]
    pub const fn is_aligned(&self) -> bool {
        self.aligned
    }

    /// The bytes of all elements, not counting gaps between them.
    pub fn size_in_bytes(&self) -> usize {
        self.len().saturating_mul(self.dtype.size_in_bytes())
    }

    /// [`Layout::extent`] in bytes.
    #[inline]
    pub fn extent_in_bytes(&self) -> std::ops::Range<isize> {
        let extent = self.extent();
        let size = self.dtype.size_in_bytes() as isize;
        extent.start.saturating_mul(size)..extent.end.saturating_mul(size)
    }
}

impl Deref for TensorSpec {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        &self.layout
    }
}

fn join(values: &[impl ToString], separator: &str) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rank() {
            0 => write!(f, "{}:scalar", self.dtype)?,
            _ => write!(f, "{}:{}", self.dtype, join(self.shape(), "x"))?,
        }
        match (self.is_contiguous(), self.is_channels_last()) {
            (true, _) => {}
            (_, true) => f.write_str(":channels_last")?,
            _ => write!(f, ":{}", join(self.strides(), ","))?,
        }
        f.write_str(if self.aligned { "" } else { ":unaligned" })?;
        f.write_str(if self.constant { ":constant" } else { "" })
    }
}

impl FromStr for TensorSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        fn numbers<T: FromStr>(text: &str, separator: char) -> Option<Vec<T>> {
            text.split(separator).map(|number| number.parse().ok()).collect()
        }
        let malformed =
            || Error::invalid(&format!("`{text}`"), "is no tensor like f32:8x3x32x32[:channels_last]");
        let constant = text.strip_suffix(":constant");
        let unaligned = constant.unwrap_or(text).strip_suffix(":unaligned");
        let mut parts = unaligned.or(constant).unwrap_or(text).splitn(3, ':');
        let (dtype, shape) = parts.next().zip(parts.next()).ok_or_else(malformed)?;
        let shape = if shape == "scalar" { Vec::new() } else { numbers(shape, 'x').ok_or_else(malformed)? };
        let layout = match parts.next() {
            None => Layout::contiguous(&shape),
            Some("channels_last") => Layout::channels_last(&shape),
            Some(strides) => Layout::new(&shape, &numbers(strides, ',').ok_or_else(malformed)?),
        }?;
        let dtype: DType = dtype.parse()?;
        let spec = Self::new(dtype, layout).with_constant(constant.is_some());
        Ok(spec.with_aligned(unaligned.is_none() || dtype.size_in_bytes() == 1))
    }
}
