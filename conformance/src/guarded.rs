//! Memory for one tensor, with guards around and between its elements.

use polyop_handle::{DType, Device, Handle, Layout, Result, Tensor, TensorSpec, View, ViewMut};
use polyop_ops::Registry;

/// On each side of a tensor: more than a vector, and keeps the tensor on a cache line.
const GUARD_BYTES: usize = 128;

/// A NaN in every float dtype.
const UNTOUCHED: u8 = 0xff;

/// Neither Miri nor WebAssembly can protect a page.
pub(crate) const HAS_GUARD_PAGES: bool = cfg!(not(any(miri, target_arch = "wasm32")));

/// The side of the bytes that touches a guard page.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Before,
    After,
}

/// Where a tensor lies.
#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// Between guard bytes, misaligned from a cache line by this many elements, which is at most 8.
    Skewed(usize),
    /// Right against a guard page, which catches stray reads too.
    Against(Side),
}

/// A copy of `bytes` on `device`.
pub(crate) fn copy_on(registry: &Registry, bytes: &Tensor, device: Device) -> Result<Tensor> {
    let handle = Handle::new();
    let mut copy = registry.allocate_for_writing(&handle, &bytes.with_device(device))?;
    registry.transfer(&handle, bytes.view(), copy.view_mut()).map(|()| copy)
}

pub(crate) struct Guarded {
    pub spec: TensorSpec,
    placement: Placement,
    pub bytes: Tensor,
}

impl Guarded {
    pub(crate) fn new(spec: TensorSpec, placement: Placement) -> Result<Self> {
        let len = spec.extent_in_bytes().len() + usize::from(!spec.is_aligned());
        let mut bytes = match placement {
            Placement::Skewed(_) => Tensor::zeros(DType::U8, &[len + 2 * GUARD_BYTES])?,
            #[cfg(not(target_arch = "wasm32"))]
            Placement::Against(side) => crate::pages::bytes(len, side)?,
            #[cfg(target_arch = "wasm32")]
            Placement::Against(_) => unreachable!("there are no guard pages"),
        };
        bytes.as_mut_slice()?.fill(UNTOUCHED);
        Ok(Self { spec, placement, bytes })
    }

    fn start(&self) -> usize {
        let spare = usize::from(!self.spec.is_aligned());
        match self.placement {
            Placement::Skewed(skew) => GUARD_BYTES + skew * self.spec.dtype().size_in_bytes() + spare,
            Placement::Against(Side::Before) => spare,
            Placement::Against(Side::After) => 0,
        }
    }

    /// The same bytes in new memory of the host.
    pub(crate) fn duplicate(&self) -> Result<Self> {
        let mut copy = Self::new(self.spec, self.placement)?;
        copy.bytes.as_mut_bytes()?.copy_from_slice(self.bytes.as_bytes()?);
        Ok(copy)
    }

    /// The same bytes on `device`.
    pub(crate) fn moved(&self, registry: &Registry, device: Device) -> Result<Self> {
        Ok(Self { bytes: copy_on(registry, &self.bytes, device)?, ..*self })
    }

    pub(crate) fn view(&self) -> Result<View<'_>> {
        self.view_in(self.bytes.view())
    }

    /// The elements in a copy of the bytes.
    pub(crate) fn view_in<'a>(&self, bytes: View<'a>) -> Result<View<'a>> {
        bytes.slice(0, self.start()..self.bytes.len(), 1)?.reinterpret(self.spec.dtype(), *self.spec.layout())
    }

    pub(crate) fn view_mut(&mut self, layout: Layout) -> Result<ViewMut<'_>> {
        let range = self.start()..self.bytes.len();
        self.bytes.view_mut().slice(0, range, 1)?.reinterpret(self.spec.dtype(), layout)
    }

    pub(crate) fn assign(&mut self, values: &[f64]) -> Result<()> {
        if !self.spec.may_overlap_itself() {
            return self.view_mut(*self.spec.layout())?.assign_f64(values);
        }
        // Where elements share a place, the last one stays.
        let extent = self.spec.extent();
        let mut places = vec![f64::NAN; extent.len()];
        self.spec
            .offsets()
            .zip(values)
            .for_each(|(offset, &value)| places[(offset - extent.start) as usize] = value);
        self.view_mut(Layout::contiguous(&[places.len()])?)?.assign_f64(&places)
    }

    /// Whether any byte differs from `before`, leaving out those of the elements if they are `written`.
    pub(crate) fn was_disturbed(&self, before: &Self, written: bool) -> Result<bool> {
        let (now, mut allowed) = (self.bytes.as_slice::<u8>()?, before.bytes.as_slice::<u8>()?.to_vec());
        let size = self.spec.dtype().size_in_bytes();
        let lowest = self.spec.extent().start;
        for offset in self.spec.offsets().filter(|_| written) {
            let at = self.start() + (offset - lowest) as usize * size;
            allowed[at..at + size].copy_from_slice(&now[at..at + size]);
        }
        Ok(now != allowed)
    }
}
