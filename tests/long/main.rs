//! Tests that take too much time or memory for CI. `cargo xtask test-large` and `test-stress` run them.

mod large;
mod stress;

use polyop::Config;

const REFERENCE: Config = Config::new().with_implementation(Config::REFERENCE);
