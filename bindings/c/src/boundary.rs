//! What crosses to and from C: statuses for errors and panics, and pointers that may be null.

use std::{
    cell::RefCell,
    ffi::{CStr, CString, c_char},
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, catch_unwind},
};

use polyop::{Error, ErrorKind, Result};

#[repr(i32)]
#[derive(Debug, PartialEq)]
pub(crate) enum Status {
    Ok,
    Invalid,
    Unsupported,
    OutOfMemory,
    IndexOutOfRange,
    DeviceFailed,
    Internal,
}

/// Where a function leaves what it gives.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// The body of every exported function runs in this, so that no panic reaches C.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(error)) => {
            let status = match error.kind() {
                ErrorKind::Invalid => Status::Invalid,
                ErrorKind::Unsupported => Status::Unsupported,
                ErrorKind::OutOfMemory => Status::OutOfMemory,
                ErrorKind::IndexOutOfRange => Status::IndexOutOfRange,
                ErrorKind::Device => Status::DeviceFailed,
                _ => Status::Internal,
            };
            (status, error.to_string())
        }
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            (Status::Internal, format!("polyop panicked: {}", text.unwrap_or_default()))
        }
    };
    _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

#[unsafe(no_mangle)]
extern "C" fn polyop_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(crate) fn destroy<T>(object: Option<Box<T>>) {
    guard(|| {
        drop(object);
        Ok(())
    });
}

pub(crate) fn required<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid(name, "is NULL"))
}

/// # Safety
/// `text` must be null or a C string that lasts for `'a`.
pub(crate) unsafe fn string<'a>(name: &str, text: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = required(name, (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }))?;
    text.to_str().map_err(|_| Error::invalid(name, "is no UTF-8"))
}

/// # Safety
/// `first` must be null, or have `count` items that last for `'a`.
pub(crate) unsafe fn array<'a, T>(name: &str, first: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        // SAFETY: the caller's promise.
        _ => required(name, (!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, count) })),
    }
}

#[test]
fn a_panic_becomes_a_status_and_a_message() {
    assert_eq!(guard(|| panic!("at index {}", std::hint::black_box(3))), Status::Internal);
    // SAFETY: it is a string until this thread's next failure.
    assert_eq!(unsafe { CStr::from_ptr(polyop_last_error()) }, c"polyop panicked: at index 3");
}
