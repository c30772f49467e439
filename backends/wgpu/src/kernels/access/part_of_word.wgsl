// Elements of 8 or 16 bits that are only read.

alias $_Item = u32;

fn get_$(at: u32) -> vec2u {
    return vec2(extractBits($_items[at / (32u / $_BITS)], at * $_BITS % 32u, $_BITS), 0u);
}

fn put_$(at: u32, bits: vec2u) {}

// The word of the binding with this index.
fn whole_word_$(index: u32) -> u32 {
    return $_items[index];
}
