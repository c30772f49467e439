//! `bind MODULE FOLDER` writes the JavaScript that loads a WebAssembly module, as `wasm-bindgen --target web` does.
//!
//! That tool must have the very version of the module's `wasm-bindgen`. As a library, it gets it from the same `Cargo.lock`.

use anyhow::{Result, bail};
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<()> {
    let [module, folder] = &Vec::from_iter(std::env::args_os().skip(1))[..] else {
        bail!("usage: bind MODULE FOLDER");
    };
    Bindgen::new()
        .input_path(module)
        .web(true)?
        .omit_default_module_path(false)
        .remove_name_section(true)
        .generate(folder)
}
