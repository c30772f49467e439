//! The C++ source of a variant: the declarations that are generated from its signature, and its kernel's file.

use std::fmt::Write;

use include_dir::{Dir, include_dir};
use polyop_gpu::{
    Variant, Vectorization,
    kernel::{
        Codes, Field, Signature, Type,
        tensors::{ElementType, TensorField},
    },
};

static KERNELS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/kernels");

/// Every `.cu` and `.cuh` file: the path by which it is included, and its text.
pub fn files() -> impl Iterator<Item = (&'static str, &'static str)> {
    KERNELS.dirs().flat_map(Dir::files).map(|file| {
        (file.path().to_str().expect("the path is UTF-8"), file.contents_utf8().expect("the file is UTF-8"))
    })
}

/// One instance of a kernel's template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The kernel's declaration.
    pub signature: &'static Signature,
    /// Such as `pool<Variant<DTYPE_F32, 4, true, u32, 256, REDUCE_MAX>>`.
    pub instance: String,
}

impl Source {
    /// The instance that `variant` names.
    pub fn of(variant: &Variant) -> Self {
        let Variant { signature, threads, .. } = *variant;
        let Vectorization { dtype, lanes, vector_access, wide_indices } = variant.vectorization;
        let (dtype, index) = (Variant::dtype_constant(dtype), if wide_indices { "u64" } else { "u32" });
        let options: String = variant.option_constants().map(|(_, value)| format!(", {value}")).collect();
        let instance = format!(
            "{}<Variant<{dtype}, {lanes}, {vector_access}, {index}, {threads}{options}>>",
            signature.name
        );
        Self { signature, instance }
    }

    /// The translation unit, which is the same for all instances of a kernel. Its includes are among [`files`].
    pub fn translation_unit(&self) -> String {
        let Signature { family, name, options, tensors, params, scalars } = *self.signature;
        let mut text: String = self.signature.enums().iter().map(constants).collect();
        text += "#include \"include/divisor.cuh\"\n";
        for nested in self.signature.structs() {
            let fields: String = nested.fields.iter().map(field).collect();
            _ = writeln!(text, "template <class V> struct alignas(8) {} {{\n{fields}}};", nested.name);
        }
        text += &variant_struct(options);
        let params = Field { name: "params", of: params };
        let fields: String =
            tensors.iter().map(pointer).chain([&params].into_iter().chain(scalars).map(field)).collect();
        _ = writeln!(text, "template <class V> struct Arguments {{\n{fields}}};");
        text + &format!("#include \"{family}/{name}.cu\"\n")
    }
}

fn constants(codes: &Codes) -> String {
    let values: Vec<_> =
        codes.constants().iter().enumerate().map(|(code, name)| format!("{name} = {code}")).collect();
    format!("enum : unsigned {{ {} }};\n", values.join(", "))
}

/// The kernels' `V`: a `Vectorization`, with a constant for each option.
fn variant_struct(options: &[Field]) -> String {
    let (mut parameters, mut constants) = (String::new(), String::new());
    for option in options {
        let (name, of) =
            (option.name.to_uppercase(), if matches!(option.of, Type::Code(_)) { "u32" } else { "bool" });
        _ = write!(parameters, ", {of} {name}_");
        _ = writeln!(constants, "    static constexpr {of} {name} = {name}_;");
    }
    format!(
        "template <u32 D, int L, bool A, class I, u32 T{parameters}>\n\
         struct Variant : Vectorization<D, L, A, I, T> {{\n{constants}}};\n"
    )
}

fn field(&Field { name, of }: &Field) -> String {
    match of {
        Type::Index | Type::Code(_) => format!("    Index<V> {name};\n"),
        Type::Divisor => format!("    Divisor<V> {name};\n"),
        Type::Real => format!("    Real<V> {name};\n"),
        Type::Struct(nested) => format!("    {}<V> {name};\n", nested.name),
        Type::Indices(length) => format!("    alignas(8) Index<V> {name}[{length}];\n"),
        Type::Array(nested, length) => format!("    {}<V> {name}[{length}];\n", nested.name),
    }
}

/// An absent tensor is a null pointer.
fn pointer(&TensorField { name, element, written, .. }: &TensorField) -> String {
    let element = match element {
        ElementType::Element => "Element<V>",
        ElementType::Real => "Real<V>",
        ElementType::I64 => "i64",
        ElementType::Bool | ElementType::U8 => "u8",
        ElementType::I32 => "int",
        ElementType::Cast => "Element<TypesOf<V::CAST_DTYPE>>",
    };
    format!("    {}{element}* {name};\n", if written { "" } else { "const " })
}
