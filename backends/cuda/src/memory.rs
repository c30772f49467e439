//! Device memory that knows which streams use it.
//!
//! Before work is queued, its stream waits for the other streams whose work it conflicts with. Memory is released on its
//! home stream, after the same wait. A program with one stream never waits, and the host never does. What
//! can't be released in that way goes to [`Deferred`](crate::deferred::Deferred).

use std::{
    any::Any,
    sync::{Mutex, PoisonError},
};

use polyop_handle::{
    Buffer, Device, ErrorKind, Memory, RawTensor, Result, Tensor, TensorSpec, View, ViewMut, ensure,
};

use crate::{
    Stream,
    deferred::{Owner, SharedBlock},
    device::{Gpu, lock},
    driver::{Address, Event, FORK_GUARD},
};

/// A reader beyond these waits as a writer does, so that a weight does not keep every stream that ever read it.
const MOST_USERS: usize = 16;

/// Who has a claim on some memory.
pub(crate) struct Claims {
    address: Address,
    bytes: usize,
    home: Stream,
    /// The stream that wrote it last, and then those that have read it since.
    users: Vec<Stream>,
    /// The streams on which other code may use it, at any time.
    guests: Vec<Stream>,
    has_unknown_guests: bool,
    /// Without it, the memory is ours.
    owner: Option<Owner>,
    /// Whether dropping the owner may free the memory at once, and not in the order of the home stream.
    pub owner_ignores_streams: bool,
}

impl Claims {
    fn add(&mut self, stream: &Stream, writes: bool) -> Result<()> {
        if self.users.contains(stream) && (!writes || self.users.len() == 1) {
            return Ok(());
        }
        let exclusive = writes || self.users.len() == MOST_USERS;
        // A graph can't wait for work outside it, so whoever captures has waited for that already.
        if !stream.is_capturing() {
            let conflicting = if exclusive { &self.users[..] } else { &self.users[..1] };
            conflicting.iter().try_for_each(|other| stream.wait_for(other))?;
        }
        if exclusive {
            self.users.clear();
        }
        self.users.push(stream.clone());
        Ok(())
    }

    pub(crate) fn invite(&mut self, guest: &Stream) -> Result<()> {
        if !self.guests.contains(guest) {
            self.guests.push(guest.clone());
        }
        self.allow_peer_access();
        self.add(guest, true)
    }

    pub(crate) fn invite_any_stream(&mut self) {
        self.allow_peer_access();
        self.has_unknown_guests = true;
    }

    /// Other code may copy the memory to another GPU. Peer access slows the pool's growth, so it waits until it may be needed.
    fn allow_peer_access(&self) {
        if self.owner.is_none() {
            self.home.gpu().driver.allow_peer_access();
        }
    }

    /// Gives the memory back, unless a capture is in the way.
    fn release(self) -> Option<Self> {
        let (home, streams) = (&self.home, || self.users.iter().chain(&self.guests));
        let is_deferred = self.has_unknown_guests || self.owner_ignores_streams;
        if self.owner.is_some() && !is_deferred && streams().all(|stream| stream == home) {
            return None;
        }
        if streams().chain([home]).any(Stream::is_capturing) {
            return Some(self);
        }
        if streams().try_for_each(|stream| home.wait_for(stream)).is_err() {
            // The device has failed. A leak is all that is safe.
            std::mem::forget(self.owner);
            return None;
        }
        let Gpu { driver, deferred, .. } = home.gpu();
        let Self { address, bytes, .. } = self;
        match self.owner {
            owner if self.has_unknown_guests => deferred.keep_shared(SharedBlock { address, bytes, owner }),
            // SAFETY: it came from this driver, and the home stream is now behind all work on it.
            None => _ = unsafe { driver.free(address, bytes, home.raw()) },
            // SAFETY: the stream lives as long as `home`.
            Some(owner) if self.owner_ignores_streams => unsafe {
                deferred.keep_owner(&**driver, owner, home.raw())
            },
            Some(owner) => drop(owner),
        }
        None
    }
}

/// Releases `claims`, and whatever could not be released earlier and now can.
pub(crate) fn release(gpu: &Gpu, claims: Option<Claims>) {
    gpu.deferred.drop_finished_owners(&*gpu.driver);
    let waiting = std::mem::take(&mut *lock(&gpu.unreleased));
    let kept: Vec<_> = waiting.into_iter().chain(claims).filter_map(Claims::release).collect();
    lock(&gpu.unreleased).extend(kept);
}

/// How the lender of borrowed memory learns of work on it.
///
/// Safe code can leak the value that holds the borrow, and then free the memory. So this can't be left to a drop: the
/// lender is told after each piece of work.
#[derive(Clone, PartialEq)]
pub(crate) struct Loan {
    /// The stream that the memory was lent on.
    pub stream: Stream,
    /// The lender's event, which it waits for before it uses or frees the memory on another stream.
    pub event: Option<Event>,
}

impl Loan {
    /// Puts the lender behind the work that is now on `stream`.
    ///
    /// # Safety
    /// The lender's memory must still be borrowed, since its event lives as long as that.
    pub(crate) unsafe fn notify(&self, stream: &Stream) -> Result<()> {
        // A capture queues no work, and work outside it can't be ordered with it.
        if stream.is_capturing() || self.stream.is_capturing() {
            return Ok(());
        }
        self.stream.wait_for(stream)?;
        // SAFETY: the caller's promise.
        self.event.map_or(Ok(()), |event| unsafe { stream.gpu().driver.record(event, self.stream.raw()) })
    }
}

pub(crate) struct Allocation {
    gpu: &'static Gpu,
    address: Address,
    bytes: usize,
    /// `None` where there is nothing to release.
    claims: Mutex<Option<Claims>>,
    pub loan: Option<Loan>,
}

impl Allocation {
    /// Memory that is ready on `home`.
    pub(crate) fn new(home: &Stream, address: Address, bytes: usize, owner: Option<Owner>) -> Self {
        let claims = Claims {
            address,
            bytes,
            home: home.clone(),
            users: vec![home.clone()],
            guests: Vec::new(),
            has_unknown_guests: false,
            owner,
            owner_ignores_streams: false,
        };
        Self {
            gpu: home.gpu(),
            address,
            bytes,
            claims: Mutex::new((bytes > 0).then_some(claims)),
            loan: None,
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let claims = self.claims.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        if FORK_GUARD.is_inherited() { std::mem::forget(claims) } else { release(self.gpu, claims) }
    }
}

// SAFETY: the bytes are this value's alone until it is dropped. The host never reads them in place, and a copy gives it
// some value for each.
unsafe impl Buffer for Allocation {
    fn device(&self) -> Device {
        self.gpu.device
    }

    fn size_in_bytes(&self) -> usize {
        self.bytes
    }

    fn address(&self) -> *mut u8 {
        std::ptr::without_provenance_mut(self.address as usize)
    }

    unsafe fn download(&self, from: Memory, to: &mut [u8]) -> Result<()> {
        let len = to.len();
        // SAFETY: the caller promises that the bytes lie in this buffer.
        let from = unsafe { View::from_raw(RawTensor::bytes(from, self.device(), len)?) };
        copy(Stream::of(self.device(), None)?, from, ViewMut::new(to, &[len])?)
    }
}

/// Orders the work that is about to be queued on `stream` behind all that it conflicts with. Memory that polyop knows only
/// by its address is the caller's to order.
#[inline]
pub(crate) fn claim(stream: &Stream, tensor: &View<'_>, writes: bool) -> Result<()> {
    with_claims(tensor, |claims| claims.add(stream, writes))
}

/// Follows [`claim`], once the work is queued. If the memory is borrowed, it puts the lender behind that work.
#[inline]
pub(crate) fn notify_lender(stream: &Stream, tensor: &View<'_>) -> Result<()> {
    // SAFETY: `tensor` borrows the lender's memory.
    loan_of(tensor).map_or(Ok(()), |loan| unsafe { loan.notify(stream) })
}

#[inline]
pub(crate) fn loan_of<'a>(tensor: &'a View<'_>) -> Option<&'a Loan> {
    allocation_of(tensor)?.loan.as_ref()
}

#[inline]
fn allocation_of<'a>(tensor: &'a View<'_>) -> Option<&'a Allocation> {
    tensor.buffer().and_then(|buffer| (buffer as &dyn Any).downcast_ref())
}

#[inline]
pub(crate) fn with_claims(tensor: &View<'_>, change: impl FnOnce(&mut Claims) -> Result<()>) -> Result<()> {
    allocation_of(tensor).map_or(Ok(()), |it| lock(&it.claims).as_mut().map_or(Ok(()), change))
}

pub(crate) fn address_of(tensor: &View<'_>) -> Address {
    tensor.as_raw().memory.address().expose_provenance() as Address
}

pub(crate) fn allocate(home: &Stream, spec: &TensorSpec, zeroed: bool) -> Result<Tensor> {
    release(home.gpu(), None);
    let bytes = spec.extent_in_bytes().len();
    let address = if bytes == 0 { 0 } else { allocate_bytes(home, bytes, zeroed)? };
    Tensor::from_buffer(Allocation::new(home, address, bytes, None), spec.dtype(), *spec.layout())
}

fn allocate_bytes(home: &Stream, bytes: usize, zeroed: bool) -> Result<Address> {
    // The graph would keep the address, and nothing would keep the memory for the graph.
    ensure!(
        !home.is_capturing(),
        "the stream",
        "is being captured, so {bytes} bytes can't be allocated on it: pass every output, and make the same call \
         once before the capture, which grows the workspace"
    );
    let Gpu { driver, deferred, .. } = home.gpu();
    if deferred.has_too_much_shared() {
        deferred.synchronize_device(&**driver)?;
    }
    // SAFETY: the stream lives as long as `home`.
    let allocate = || unsafe { driver.allocate(bytes, zeroed, home.raw()) };
    match allocate() {
        Err(error) if error.kind() == ErrorKind::OutOfMemory && deferred.has_shared() => {
            deferred.synchronize_device(&**driver).and_then(|()| allocate())
        }
        result => result,
    }
}

/// Copies dense bytes. One side is on the stream's device, and unless both are, it waits for the copy.
pub(crate) fn copy(stream: &Stream, from: View<'_>, to: ViewMut<'_>) -> Result<()> {
    let waits = from.device() != to.device();
    ensure!(
        !(waits && stream.is_capturing()),
        "the stream",
        "is being captured, so a copy between devices can't wait for it"
    );
    for (tensor, writes) in [(from, false), (to.view(), true)] {
        if tensor.device() == stream.gpu().device {
            claim(stream, &tensor, writes)?;
        } else if tensor.device() != Device::Cpu {
            let theirs = Stream::of(tensor.device(), None)?;
            claim(theirs, &tensor, writes).and_then(|()| theirs.synchronize())?;
        }
    }
    let (driver, bytes) = (&stream.gpu().driver, from.size_in_bytes().min(to.size_in_bytes()));
    let (source, destination) = (address_of(&from), address_of(&to.view()));
    // SAFETY: both are dense, and stay borrowed or claimed until the copy has run.
    unsafe {
        match (from.device(), to.device()) {
            (peer @ Device::Cuda(_), Device::Cuda(_)) if waits => {
                driver.copy_from_peer(destination, (peer, source), bytes, stream.raw())
            }
            _ => driver.copy(destination, source, bytes, stream.raw()),
        }
    }?;
    if waits {
        return stream.synchronize();
    }
    [from, to.view()].iter().try_for_each(|tensor| notify_lender(stream, tensor))
}
