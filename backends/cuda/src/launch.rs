//! Turns planned work into a compiled function and a grid, and a call into a launch.

use polyop_gpu::{Call, Machine, Variant, Work, kernel::TensorBinding};
use polyop_handle::{Device, DeviceType, Error, Result};

use crate::{
    Cuda, Stream,
    arguments::{Encoder, MAX_ARGUMENT_BYTES},
    device::Gpu,
    driver::{Address, Function, Grid},
    memory::{address_of, claim, notify_lender},
    replay,
};

pub struct Launch {
    device: Device,
    variant: Variant,
    tensors: Vec<TensorBinding>,
    function: Function,
    /// The same without vector accesses, for a call whose addresses are not aligned for them.
    misaligned: Function,
    grid: Grid,
    /// The start of the kernel's `Arguments`: room for the pointers, and the parameters.
    arguments: Vec<u8>,
}

impl polyop_gpu::Gpu for Cuda {
    const DEVICE_TYPE: DeviceType = DeviceType::Cuda;
    const LANGUAGE: &'static str = "cuda";
    type Launch = Launch;

    fn machine(device: Device) -> Result<Machine> {
        Ok(Gpu::get(device)?.driver.machine())
    }

    fn prepare(
        device: Device,
        Work { variant, blocks, shared_bytes, params, only_read, .. }: Work,
    ) -> Result<Launch> {
        // Only the grid's second and third dimensions stop at 65,535.
        let too_many =
            |_| Error::unsupported("the problem", format_args!("needs {blocks} blocks, which no grid holds"));
        let (gpu, blocks) = (Gpu::get(device)?, i32::try_from(blocks).map_err(too_many)?.cast_unsigned());
        let grid = Grid { blocks, threads: variant.threads as u32, shared_bytes: shared_bytes as u32 };
        // Addresses come only with the call, which must not compile.
        let (function, misaligned) =
            (gpu.function(&variant)?, gpu.function(&variant.without_vector_access())?);
        for function in [function, misaligned].into_iter().filter(|_| shared_bytes > 0) {
            // SAFETY: it is this device's function.
            unsafe { gpu.driver.allow_shared_memory(function) }?;
        }
        let (mut tensors, mut bytes) = (Vec::from_iter(variant.tensors()), [0; MAX_ARGUMENT_BYTES]);
        tensors.iter_mut().zip(0..).for_each(|(tensor, bit)| tensor.written &= only_read >> bit & 1 == 0);
        let arguments =
            Encoder::new(&variant, &mut bytes, tensors.len() * size_of::<Address>()).finish(&params).to_vec();
        Ok(Launch { device, variant, tensors, function, misaligned, grid, arguments })
    }

    fn run(launch: &Launch, Call { tensors, scalars, stream, .. }: Call<'_>) -> Result<()> {
        let stream = Stream::of(launch.device, stream)?;
        let (mut bytes, mut function) = ([0; MAX_ARGUMENT_BYTES], launch.function);
        bytes[..launch.arguments.len()].copy_from_slice(&launch.arguments);
        for ((binding, tensor), pointer) in launch.tensors.iter().zip(tensors).zip(bytes.as_chunks_mut().0) {
            let Some(tensor) = tensor else { continue };
            claim(stream, tensor, binding.written)?;
            *pointer = address_of(tensor).to_le_bytes();
            if !address_of(tensor).is_multiple_of(binding.alignment as u64) {
                function = launch.misaligned;
            }
        }
        let arguments = Encoder::new(&launch.variant, &mut bytes, launch.arguments.len()).finish(scalars);
        if replay::record(function, launch.grid, arguments, tensors) {
            return Ok(());
        }
        // SAFETY: the plan made the parameters for these tensors, and their claims keep them alive until the kernel has run.
        unsafe { stream.gpu().driver.launch(function, launch.grid, arguments, stream.raw()) }?;
        tensors.iter().flatten().try_for_each(|tensor| notify_lender(stream, tensor))
    }
}
