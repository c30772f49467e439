//! libFuzzer on [`polyop_fuzz::notation`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| polyop_fuzz::notation(bytes));
