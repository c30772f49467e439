//! Lets plain cargo link the module on macOS, where its Python symbols stay undefined until it is imported.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
