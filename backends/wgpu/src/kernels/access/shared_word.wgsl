// Elements of 8 or 16 bits that are written. Another thread may be writing the rest of the word, or it may be another
// tensor's, so a store flips just those of its own bits that differ.

alias $_Item = atomic<u32>;

fn get_$(at: u32) -> vec2u {
    return vec2(extractBits(atomicLoad(&$_items[at / (32u / $_BITS)]), at * $_BITS % 32u, $_BITS), 0u);
}

fn put_$(at: u32, bits: vec2u) {
    atomicXor(&$_items[at / (32u / $_BITS)], insertBits(0u, bits.x ^ get_$(at).x, at * $_BITS % 32u, $_BITS));
}

// The word of the binding with this index.
fn whole_word_$(index: u32) -> u32 {
    return atomicLoad(&$_items[index]);
}
