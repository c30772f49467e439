//! The seam between the plans and a back end.

use polyop_handle::{DType, Device, DeviceType, Error, Result, Stream, TensorSpec, View};

use crate::{Form, Variant};

/// A back end that runs kernels in blocks of [`THREADS`](crate::THREADS) threads.
pub trait Gpu: 'static {
    /// The family of its devices.
    const DEVICE_TYPE: DeviceType;

    /// What its kernels are written in, which names its implementations.
    const LANGUAGE: &'static str;

    /// A compiled kernel with its sizes.
    type Launch: Send + Sync + 'static;

    /// What plans need to know of a device.
    fn machine(device: Device) -> Result<Machine>;

    /// Compiles the variant, unless that has been done before.
    fn prepare(device: Device, work: Work) -> Result<Self::Launch>;

    /// Refuses a tensor that `run` would, so that an operator can ask before its first launch writes anything.
    fn admit(_launch: &Self::Launch, _tensor: &View<'_>) -> Result<()> {
        Ok(())
    }

    /// Queues a launch.
    fn run(launch: &Self::Launch, arguments: Arguments<'_>) -> Result<()>;
}

/// A device, as plans see it.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// How many blocks keep it busy.
    pub blocks: usize,
    /// The most lanes that its kernels take: 4 or 8.
    pub lanes: usize,
    /// Whether it has f64, and indices of 64 bits.
    pub has_64_bits: bool,
    /// The first index that takes 64 bits: [`Self::WIDE`], or less to test such kernels on small tensors.
    pub wide_from: usize,
    /// The most bytes that one tensor of a kernel may span.
    pub tensor_bytes: usize,
    /// The most steps that the loops of one thread may take in all.
    pub steps: usize,
}

impl Machine {
    /// The first index that needs 64 bits. The margin lets a kernel step past the end, and take signed offsets.
    pub const WIDE: usize = (1 << 31) - (1 << 24);

    /// The machine of `G` that holds `tensors`, if it can take them.
    pub(crate) fn taking<G: Gpu>(tensors: &[(&str, &TensorSpec)]) -> Result<Self> {
        let device = tensors[0].1.device();
        let machine = G::machine(device)?;
        for &(name, tensor) in tensors {
            if tensor.dtype() == DType::F64 && !machine.has_64_bits {
                return Err(Error::unsupported(name, format_args!("is f64, which {device} lacks")));
            }
            let (bytes, most) = (tensor.extent_in_bytes().len(), machine.tensor_bytes);
            if bytes > most {
                let complaint =
                    format_args!("spans {bytes} bytes, but the most that {device} binds is {most}");
                return Err(Error::unsupported(name, complaint));
            }
        }
        Ok(machine)
    }

    /// The numbers of lanes that `dtype` can have, the most first. An access moves at most 16 bytes.
    fn lane_counts(&self, dtype: DType) -> impl Iterator<Item = usize> {
        [8, 4, 1].into_iter().filter(move |&lanes| lanes <= self.lanes && lanes * dtype.size_in_bytes() <= 16)
    }

    /// The packed form with the most lanes that divide `run`, for a kernel whose indices stay below `reach`.
    pub(crate) fn form(&self, dtype: DType, run: usize, reach: usize) -> Result<Form> {
        let wide = reach >= self.wide_from;
        if wide && !self.has_64_bits {
            let complaint = format_args!(
                "needs indices up to {reach}, but this device has them below {}",
                self.wide_from
            );
            return Err(Error::unsupported("the problem", complaint));
        }
        let lanes = self.lane_counts(dtype).find(|&lanes| !wide && run.is_multiple_of(lanes)).unwrap_or(1);
        Ok(Form { dtype, lanes, packed: lanes > 1, wide })
    }

    /// Every form that [`Self::form`] gives for `dtypes`, packed and not.
    pub(crate) fn forms(&self, dtypes: &[DType]) -> Vec<Form> {
        let mut forms = Vec::new();
        for &dtype in dtypes.iter().filter(|&&dtype| self.has_64_bits || dtype != DType::F64) {
            let runs = self.lane_counts(dtype).map(|lanes| (lanes, 0)).chain([(1, Self::WIDE)]);
            for form in runs.filter_map(|(run, reach)| self.form(dtype, run, reach).ok()) {
                forms.extend([form, Form { packed: false, ..form }]);
            }
        }
        forms.dedup();
        forms
    }
}

/// A field of a kernel's `Sizes` struct.
#[derive(Clone, Copy, Debug)]
pub enum Size {
    /// An index of the form's width. A negative one wraps around.
    Index(isize),
    /// A positive index that the kernel divides by.
    Divisor(usize),
    /// No field: a nested struct ends here, which WGSL pads to 16 bytes. Nested structs come first.
    End,
}

impl From<usize> for Size {
    fn from(index: usize) -> Self {
        Self::Index(index as isize)
    }
}

/// A launch as Make plans it. Only plans can build one, so a back end can trust it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Work {
    /// The kernel.
    pub variant: Variant,
    /// How many blocks run, numbered in one dimension. A back end may run more, which find nothing to do.
    pub blocks: usize,
    /// The fields of its `Sizes`.
    pub sizes: Vec<Size>,
}

/// What a launch gets at each call. Only plans can build one, so its tensors are as large as the work's sizes say, and
/// those that are written are borrowed exclusively.
#[non_exhaustive]
pub struct Arguments<'a> {
    /// One for each slot of the variant. They are not empty.
    pub tensors: &'a [Option<View<'a>>],
    /// At most 5.
    pub scalars: &'a [f64],
    /// The caller's stream, or `None` for the device's default.
    pub stream: Option<&'a dyn Stream>,
}

/// A launch that is ready to run.
pub(crate) struct Launch<G: Gpu>(G::Launch);

impl<G: Gpu> Launch<G> {
    /// About what a launch keeps on the heap: its sizes.
    pub(crate) const HEAP_BYTES: usize = 512;

    pub(crate) fn new(device: Device, variant: Variant, blocks: usize, sizes: Vec<Size>) -> Result<Self> {
        G::prepare(device, Work { variant, blocks, sizes }).map(Self)
    }

    pub(crate) fn admit(&self, tensor: Option<View<'_>>) -> Result<()> {
        tensor.filter(|tensor| !tensor.is_empty()).map_or(Ok(()), |tensor| G::admit(&self.0, &tensor))
    }

    pub(crate) fn run<const N: usize>(
        &self,
        stream: Option<&dyn Stream>,
        tensors: [Option<View<'_>>; N],
        scalars: &[f64],
    ) -> Result<()> {
        let tensors = tensors.map(|tensor| tensor.filter(|tensor| !tensor.is_empty()));
        G::run(&self.0, Arguments { tensors: &tensors, scalars, stream })
    }
}
