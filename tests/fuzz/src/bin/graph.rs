//! libFuzzer on [`polyop_fuzz::graph`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| polyop_fuzz::graph(bytes));
