//! The functions of `polyop.h`, which documents them and what each asks of its pointers. It works from the schemas, so it
//! knows every operator and names none.
//!
//! A pointer that may only be null or valid is an `Option` of a reference or a box here, which has the same ABI.

mod arguments;
mod boundary;
mod call;
mod handle;

use std::{
    ffi::{CString, c_char},
    sync::LazyLock,
};

use boundary::{Status, guard};

#[unsafe(no_mangle)]
extern "C" fn polyop_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn polyop_operator_name(index: usize) -> *const c_char {
    static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
        polyop::registry().schemas().iter().flat_map(|it| CString::new(it.name())).collect()
    });
    let mut name = std::ptr::null();
    guard(|| {
        name = NAMES.get(index).map_or(name, |name| name.as_ptr());
        Ok(())
    });
    name
}

#[unsafe(no_mangle)]
extern "C" fn polyop_set_num_threads(threads: usize) -> Status {
    guard(|| polyop::set_num_threads(threads))
}

#[unsafe(no_mangle)]
extern "C" fn polyop_clear_cache() {
    guard(|| {
        polyop::clear_cache();
        Ok(())
    });
}
