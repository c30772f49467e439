//! Handles, and the memory that is used on them.

use std::ffi::c_void;

use polyop::{
    DType, Device, Error, Handle, Layout, Result, Tensor, Threads, Transfer, cuda::Stream, extend::ensure,
    memory::Buffer, registry,
};
use polyop_foreign::{
    Held,
    dlpack::{DlTensor, device_of},
};

use crate::boundary::{Out, Status, destroy, guard, required};

/// `polyop_handle`.
#[derive(Default)]
pub(crate) struct Place {
    handle: Handle,
    cuda: Option<Stream>,
}

/// Lends the handle of `place`, or the thread's default one.
pub(crate) fn on<R>(place: Option<&Place>, mut call: impl FnMut(&Handle) -> R) -> R {
    match place {
        Some(place) => call(&place.handle),
        None => polyop::with_default_handle(call),
    }
}

/// The stream on which a tensor is ready, if it is on a GPU.
fn stream_of(place: Option<&Place>, name: &str, tensor: &DlTensor) -> Result<Option<Stream>> {
    let (device, own) = (tensor.device(name)?, place.and_then(|place| place.cuda.clone()));
    let own = own.filter(|stream| polyop::extend::Stream::device(stream) == device);
    (device != Device::Cpu).then(|| own.map_or_else(|| Stream::default_on(device), Ok)).transpose()
}

/// # Safety
/// `tensor` must describe live memory for as long as the result is used.
pub(crate) unsafe fn hold(place: Option<&Place>, name: &str, tensor: &DlTensor) -> Result<Held> {
    // SAFETY: the caller's promise.
    unsafe { tensor.hold(name, stream_of(place, name, tensor)?.as_ref(), true, ()) }
}

#[unsafe(no_mangle)]
extern "C" fn polyop_handle_create(handle: Out<'_, Box<Place>>) -> Status {
    guard(|| required("handle", handle).map(|handle| _ = handle.write(Box::default())))
}

#[unsafe(no_mangle)]
extern "C" fn polyop_handle_destroy(handle: Option<Box<Place>>) {
    destroy(handle);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_handle_set_cuda_stream(
    place: Option<&mut Place>,
    device: i32,
    stream: *mut c_void,
) -> Status {
    guard(|| {
        let place = required("handle", place)?;
        let index = device
            .try_into()
            .map_err(|_| Error::invalid("device", format!("is {device}, which is no index")))?;
        // SAFETY: the header asks for a stream that outlives its uses.
        let stream = unsafe { Stream::from_raw(Device::Cuda(index), stream, ()) }?;
        place.handle.set_stream(place.cuda.insert(stream).clone());
        Ok(())
    })
}

type Work<'a> = &'a (dyn Fn(usize) + Sync);
type Broadcast = unsafe extern "C" fn(*mut c_void, extern "C" fn(&Work<'_>, usize), &Work<'_>);

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_handle_set_threads(
    place: Option<&mut Place>,
    threads: usize,
    broadcast: Option<Broadcast>,
    pool: *mut c_void,
) -> Status {
    // The work never unwinds: it keeps a kernel's panic for the calling thread.
    extern "C" fn enter(work: &Work<'_>, index: usize) {
        work(index);
    }
    guard(|| {
        let (place, broadcast, pool) =
            (required("handle", place)?, required("broadcast", broadcast)?, pool.expose_provenance());
        place.handle.set_stream(Threads::borrowed(threads, move |work| {
            // SAFETY: the header asks for a function that is done with the job when it returns, and a pool that lasts.
            unsafe { broadcast(std::ptr::with_exposed_provenance_mut(pool), enter, &work) }
        })?);
        place.cuda = None;
        Ok(())
    })
}

/// The address and the size of host memory that the caller has given up.
struct Lent(usize, usize);

// SAFETY: the header asks that the bytes last, and that nothing else uses them.
unsafe impl Buffer for Lent {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn size_in_bytes(&self) -> usize {
        self.1
    }

    fn address(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_handle_set_workspace(
    place: Option<&mut Place>,
    bytes: Option<&DlTensor>,
) -> Status {
    guard(|| {
        let (place, bytes) = (required("handle", place)?, required("bytes", bytes)?);
        // SAFETY: the header asks for live memory.
        let spec = unsafe { hold(Some(place), "bytes", bytes) }?.raw.spec;
        ensure!(
            spec.dtype() == DType::U8 && spec.is_contiguous(),
            "bytes",
            "is {spec}, but must be contiguous u8"
        );
        let (first, layout) = (bytes.first(), Layout::contiguous(&[spec.len()])?);
        place.handle.set_workspace(match stream_of(Some(place), "bytes", bytes)? {
            // SAFETY: the header asks that the memory lasts, and that nothing else uses it.
            Some(stream) => unsafe { stream.adopt(first.cast(), spec.len(), ()) },
            None => Tensor::from_buffer(Lent(first.expose_provenance(), spec.len()), DType::U8, layout),
        }?)
    })
}

/// `DLDevice`.
#[repr(C)]
struct DlDevice(i32, i32);

#[unsafe(no_mangle)]
extern "C" fn polyop_synchronize(place: Option<&Place>, DlDevice(kind, index): DlDevice) -> Status {
    guard(|| {
        let device = device_of((kind, index))
            .ok_or_else(|| Error::unsupported("device", "is none that polyop can use"))?;
        on(place, |handle| registry().synchronize(handle, device))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polyop_constant_create(
    place: Option<&Place>,
    values: Option<&DlTensor>,
    constant: Out<'_, Box<Held>>,
) -> Status {
    guard(|| {
        // SAFETY: the header asks for live memory, which is only used here.
        let values = unsafe { hold(place, "values", required("values", values)?) }?;
        let (constant, spec) = (required("constant", constant)?, values.raw.spec);
        let copy = on(place, |handle| {
            let mut copy = registry().allocate_for_writing(handle, &spec.with_layout(spec.to_dense()))?;
            values.view().copy_to_with(handle, &mut copy).map(|()| copy)
        })?;
        constant.write(Box::new(Held::constant(copy.into_constant())));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polyop_constant_destroy(constant: Option<Box<Held>>) {
    destroy(constant);
}
