//! A kernel's uniform buffer, `args`: its declaration in WGSL, and the words that fill it.
//!
//! It holds the start of each tensor, the number of workgroups, the range of them that this dispatch runs, a zero, the parameters, and then the scalars.

use std::{fmt::Write, ops::Range};

use polyop_gpu::kernel::{Field, MAX_TENSORS, Signature, Type, Word};

/// The binding of the arguments. Tensors have those below it.
pub(crate) const BINDING: u32 = MAX_TENSORS as u32;

/// The room for one dispatch's arguments: a multiple of every device's alignment.
pub(crate) const ARGUMENT_BYTES: usize = 1536;

/// In a uniform, a struct is aligned to 16 bytes.
const STRUCT_ALIGNMENT_WORDS: usize = 4;

/// The start of a tensor that is absent.
const ABSENT: u32 = u32::MAX;

fn fields<'a>(fields: impl IntoIterator<Item = &'a Field>) -> String {
    let declaration = |&Field { name, of }: &Field| match of {
        Type::Index | Type::Divisor | Type::Code(_) => format!("{name}: u32,\n"),
        Type::Real => format!("{name}: f32,\n"),
        Type::Struct(nested) => format!("@align(16) {name}: {},\n", nested.name),
        Type::Indices(length) => format!("@align(16) {name}: array<vec4u, {}>,\n", length / 4),
        Type::Array(nested, length) => format!("@align(16) {name}: array<{}, {length}>,\n", nested.name),
    };
    fields.into_iter().map(declaration).collect()
}

/// The constants of the kernel's enums, its structs, and the variable `args`.
pub(crate) fn declarations(signature: &Signature) -> String {
    let mut text = String::new();
    for codes in signature.enums() {
        for (code, name) in codes.constants().iter().enumerate() {
            _ = writeln!(text, "const {name} = {code}u;");
        }
    }
    for nested in signature.structs() {
        // The alignment of its first field pads the struct's size.
        let fields = fields(nested.fields);
        _ = writeln!(
            text,
            "struct {} {{\n@align(16) {}}}",
            nested.name,
            fields.trim_start_matches("@align(16) ")
        );
    }
    let starts: String =
        signature.tensors.iter().map(|tensor| format!("{}_start: u32,\n", tensor.name)).collect();
    let own = fields([&Field { name: "params", of: signature.params }].into_iter().chain(signature.scalars));
    // The grid is folded into two dimensions, and so may reach beyond `end_block`. No compiler can know `zero`.
    _ = writeln!(
        text,
        "struct Arguments {{\n{starts}blocks: u32,\nfirst_block: u32,\nend_block: u32,\nzero: u32,\n{own}}}"
    );
    text + &format!("@group(0) @binding({BINDING}) var<uniform> args: Arguments;\n")
}

/// The contents of `args`, as far as they have been written.
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    words: [u32; ARGUMENT_BYTES / 4],
    len: usize,
}

impl Arguments {
    /// All that Make knows. The tensors are absent until their starts are set.
    pub(crate) fn new(signature: &Signature, blocks: u32, params: &[Word]) -> Self {
        let (mut words, tensors) = ([0; _], signature.tensors.len());
        words[..tensors].fill(ABSENT);
        words[tensors] = blocks;
        Self { words, len: tensors + 4 }.followed_by(params)
    }

    /// Sets the index of a tensor's first element in its binding.
    pub(crate) fn set_start(&mut self, tensor: usize, start: u32) {
        self.words[tensor] = start;
    }

    /// Sets the workgroups that the dispatch runs, for a kernel with so many `tensors`.
    pub(crate) fn set_blocks(&mut self, tensors: usize, blocks: &Range<u32>) {
        self.words[tensors + 1..][..2].copy_from_slice(&[blocks.start, blocks.end]);
    }

    pub(crate) fn followed_by(mut self, words: &[Word]) -> Self {
        for &word in words {
            self.words[self.len] = match word {
                Word::Index(index) => index as u32,
                Word::Divisor(divisor) => divisor as u32,
                Word::Real(real) => (real as f32).to_bits(),
                Word::StructBoundary => {
                    self.len = self.len.next_multiple_of(STRUCT_ALIGNMENT_WORDS);
                    continue;
                }
            };
            self.len += 1;
        }
        self
    }

    pub(crate) fn to_bytes(self) -> [u8; ARGUMENT_BYTES] {
        *self.words.map(u32::to_le_bytes).as_flattened().first_chunk().expect("the words have as many bytes")
    }
}
