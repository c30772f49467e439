//! The functions of `polyop.h`. That header documents them, and what each requires of its pointers. The binding works from
//! the operators' schemas, so it has no code for any one operator.
//!
//! A pointer that must be either null or valid is written here as an `Option` of a reference or a box, which has the same ABI.

mod arguments;
mod call;
mod constant;
mod descriptor;
mod graph;
mod graph_instance;
mod handle;
mod instance;
mod pointers;
mod status;

use std::{
    ffi::{CString, c_char},
    sync::LazyLock,
};

use status::{Status, catch_errors};

#[unsafe(no_mangle)]
extern "C" fn polyop_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn polyop_operator_name(index: usize) -> *const c_char {
    static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
        polyop::registry().schemas().iter().flat_map(|schema| CString::new(schema.name())).collect()
    });
    let mut name = std::ptr::null();
    catch_errors(|| {
        name = NAMES.get(index).map_or(name, |name| name.as_ptr());
        Ok(())
    });
    name
}

#[unsafe(no_mangle)]
extern "C" fn polyop_set_num_threads(threads: usize) -> Status {
    catch_errors(|| polyop::set_num_threads(threads))
}

#[unsafe(no_mangle)]
extern "C" fn polyop_clear_cache() {
    catch_errors(|| {
        polyop::clear_cache();
        Ok(())
    });
}
