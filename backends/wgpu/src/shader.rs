//! The WGSL of a variant: its constants and arguments, the accessors of each tensor, and its kernel's file with those it includes.
//!
//! A tensor's accessors are files of `kernels/access`, with `$` replaced by its name. So a kernel calls `read_x` or `write_y`,
//! and knows nothing of bindings, narrow elements or alignment.

use std::fmt::Write;

use include_dir::{Dir, include_dir};
use polyop_gpu::{Variant, kernel::TensorBinding};
use polyop_handle::DType;
use wgpu::Features;

use crate::{arguments, bindings::Bindings};

static KERNELS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/kernels");

fn file(path: &str) -> &'static str {
    let file = KERNELS.get_file(format!("{path}.wgsl")).and_then(|file| file.contents_utf8());
    file.unwrap_or_else(|| panic!("there is no {path}.wgsl"))
}

/// Adds `path` and the files that its `// include` lines name, each once.
fn include(path: &str, paths: &mut Vec<String>) {
    if !paths.iter().any(|known| known == path) {
        paths.push(path.into());
        let named = file(path)
            .lines()
            .filter_map(|line| line.trim_end().strip_prefix("// include ")?.strip_suffix(".wgsl"));
        named.for_each(|path| include(path, paths));
    }
}

/// The files that give a tensor its `Item`, `load` and `store`, if it has a binding to itself.
fn access(tensor: TensorBinding, features: Features) -> &'static [&'static str] {
    match (tensor.vector_access, tensor.dtype.size_in_bytes()) {
        (true, 1) => &["access/vector_8"],
        (true, 2) => &["access/vector_16"],
        (true, 4) => &["access/vector_32"],
        (true, _) => &["access/vector_64"],
        (false, 8) => &["access/lanes", "access/two_words"],
        (false, 4) => &["access/lanes", "access/word"],
        _ if !tensor.written => &["access/lanes", "access/part_of_word"],
        _ if tensor.dtype == DType::F16 && features.contains(Features::SHADER_F16) => {
            &["access/lanes", "access/f16"]
        }
        _ => &["access/lanes", "access/shared_word"],
    }
}

/// [`access`] for the tensor at `index`. Tensors that share a binding share its variable, and so must have one `Item`.
fn shared_access(
    tensors: &[TensorBinding],
    index: usize,
    bindings: Bindings,
    features: Features,
) -> &'static [&'static str] {
    let sharers = (0..tensors.len())
        .filter(|&other| bindings.of(other) == bindings.of(index))
        .map(|other| tensors[other]);
    let written = sharers.clone().any(|tensor| tensor.written);
    let access_of = |tensor| access(TensorBinding { written, ..tensor }, features);
    if sharers.clone().all(|other| access_of(other) == access_of(tensors[index])) {
        return access_of(tensors[index]);
    }
    // Elements of every size can be read and written through atomic words.
    match tensors[index].dtype.size_in_bytes() {
        8 => &["access/lanes", "access/atomic_two_words"],
        4 => &["access/lanes", "access/atomic_word"],
        _ => &["access/lanes", "access/shared_word"],
    }
}

/// The whole shader for a device with `features`, and for tensors that do not overlap.
pub fn source(variant: &Variant, features: Features) -> String {
    source_with(variant, Bindings::SEPARATE, true, features)
}

/// The whole shader for a device with `features`.
pub fn source_with(
    variant: &Variant,
    bindings: Bindings,
    has_activation: bool,
    features: Features,
) -> String {
    let (signature, tensors) = (variant.signature, Vec::from_iter(variant.tensors()));
    let access_of = |index| shared_access(&tensors, index, bindings, features);
    // A shader has only the features that it uses.
    let uses_f16 = (0..tensors.len()).any(|index| access_of(index).contains(&"access/f16"));
    let mut source = String::from(if uses_f16 { "enable f16;\n" } else { "" });
    _ = writeln!(
        source,
        "const LANES = {}u;\nconst THREADS = {}u;\nconst HAS_ACTIVATION = {has_activation};",
        variant.vectorization.lanes, variant.threads
    );
    for (name, value) in variant.option_constants() {
        _ = writeln!(source, "const {name} = {value};");
    }
    source += &arguments::declarations(signature);
    for index in bindings.used(tensors.len()) {
        let name = tensors[index].name;
        // wgpu refuses a buffer that is bound both read-only and writable, and two tensors may lie in one buffer.
        _ = writeln!(
            source,
            "@group(0) @binding({index}) var<storage, read_write> {name}_items: array<{name}_Item>;"
        );
    }
    for (index, &TensorBinding { name, dtype, .. }) in tensors.iter().enumerate() {
        let (constant, bits) = (Variant::dtype_constant(dtype), 8 * dtype.size_in_bytes());
        _ = writeln!(source, "const {name}_DTYPE = {constant};\nconst {name}_BITS = {bits}u;");
        let items = format!("{}_items", tensors[bindings.of(index)].name);
        let paths = access_of(index).iter().chain(&["access/tensor"]);
        source.extend(paths.map(|path| file(path).replace("$_items", &items).replace('$', name)));
    }
    let mut paths = ["include/prelude", "include/floats"].map(String::from).to_vec();
    include(&format!("{}/{}", signature.family, signature.name), &mut paths);
    let shuffles = features.contains(Features::SUBGROUP) && paths.iter().any(|path| path == "include/reduce");
    include(if shuffles { "include/entry_with_subgroups" } else { "include/entry" }, &mut paths);
    source.extend(paths.iter().map(|path| file(path).replace('$', signature.name)));
    source
}
