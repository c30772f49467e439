//! What is fixed when a kernel is compiled. No size is, so a new shape finds its kernels compiled.

use std::fmt;

use polyop_handle::DType;

/// How a kernel sees its main tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    /// The type of their elements.
    pub dtype: DType,
    /// How many elements a thread takes at once.
    pub lanes: usize,
    /// Whether those are neighbours that one aligned access can move. A back end that meets an address which is not
    /// so aligned clears this, and gets the same bits.
    pub packed: bool,
    /// Whether indices have 64 bits, and not 32.
    pub wide: bool,
}

impl Form {
    /// One element at a time.
    #[must_use]
    pub(crate) fn scalar(self) -> Self {
        Self { lanes: 1, packed: false, ..self }
    }
}

/// A tensor parameter of a kernel. At a launch it may be absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    /// Its name in the kernel.
    pub name: &'static str,
    /// The type of its elements.
    pub dtype: DType,
    /// Whether the kernel writes it.
    pub written: bool,
    /// Whether it is accessed by the form's lanes, and not by single elements.
    pub laned: bool,
}

impl Slot {
    pub(crate) fn read(name: &'static str, dtype: DType) -> Self {
        Self { name, dtype, written: false, laned: false }
    }

    pub(crate) fn written(name: &'static str, dtype: DType) -> Self {
        Self { written: true, ..Self::read(name, dtype) }
    }

    pub(crate) fn laned(self) -> Self {
        Self { laned: true, ..self }
    }
}

/// One compiled form of a kernel. Its parameters are its tensors, its sizes, and then its scalars.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// The folder of its source.
    pub family: &'static str,
    /// The name of its file and of its function.
    pub kernel: &'static str,
    /// How it sees its main tensors.
    pub form: Form,
    /// Named constants, spelled alike in every language.
    pub options: Vec<(&'static str, &'static str)>,
    /// Its tensors, of which there are at most 8.
    pub slots: Vec<Slot>,
}

impl Variant {
    pub(crate) fn new(family: &'static str, kernel: &'static str, form: Form, slots: &[Slot]) -> Self {
        Self { family, kernel, form, options: Vec::new(), slots: slots.to_vec() }
    }

    /// A kernel with `laned` tensors of the form's dtype, and then `small` ones of its accumulator's. Each list is of those
    /// that are read, and of those that are written.
    pub(crate) fn of_reals(
        family: &'static str,
        kernel: &'static str,
        form: Form,
        laned: [&[&'static str]; 2],
        small: [&[&'static str]; 2],
    ) -> Self {
        let slots = |[read, written]: [&[&'static str]; 2], dtype| {
            let read = read.iter().map(|name| Slot::read(name, dtype));
            read.chain(written.iter().map(|name| Slot::written(name, dtype))).collect::<Vec<_>>()
        };
        let laned = slots(laned, form.dtype).into_iter().map(Slot::laned);
        Self::new(
            family,
            kernel,
            form,
            &laned.chain(slots(small, form.dtype.accumulator())).collect::<Vec<_>>(),
        )
    }

    pub(crate) fn option(mut self, name: &'static str, value: &'static str) -> Self {
        self.options.push((name, value));
        self
    }

    pub(crate) fn flag(self, name: &'static str, value: bool) -> Self {
        self.option(name, if value { "true" } else { "false" })
    }

    /// The name of the constant that stands for a dtype in a kernel.
    pub fn constant(dtype: DType) -> &'static str {
        ["F32", "F16", "BF16", "F64", "I8", "U8", "I32", "I64", "BOOL"][Self::code(dtype)]
    }

    /// The value of that constant.
    pub(crate) fn code(dtype: DType) -> usize {
        DType::ALL.iter().position(|&it| it == dtype).expect("every dtype is listed")
    }

    /// The same for addresses that are aligned only to an element.
    #[must_use]
    pub fn unpacked(&self) -> Self {
        Self { form: Form { packed: false, ..self.form }, ..self.clone() }
    }

    /// What the address of a slot must be a multiple of.
    #[inline]
    pub fn alignment(&self, slot: &Slot) -> usize {
        let lanes = if slot.laned && self.form.packed { self.form.lanes } else { 1 };
        (lanes * slot.dtype.size_in_bytes()).min(16)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Form { dtype, lanes, packed, wide } = self.form;
        write!(f, "{}/{} {dtype}x{lanes} packed={packed} wide={wide}", self.family, self.kernel)?;
        self.options.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
