//! Rewrites all that follows from the declarations of the operators.

use anyhow::Result;

use crate::{
    command, lint, run,
    test::{EVERYTHING, build_everything},
};

const WRITE_STUBS: &str = "import pathlib, polyop._signatures as signatures\n\
    pathlib.Path('bindings/python/polyop/ops.pyi').write_text(signatures.stub(), encoding='utf-8')";

pub(crate) fn generate() -> Result<()> {
    let (environment, settings) = build_everything()?;
    run(environment.python("-c").arg(WRITE_STUBS))?;
    // The table of docs/operators.md needs every back end, so a skip is a failure.
    let write = [("POLYOP_WRITE_DOCS", "1"), ("POLYOP_TESTS_MUST_RUN", "1")];
    run(command("cargo", &format!("test {EVERYTHING} --test support_table")).envs(settings).envs(write))?;
    lint::rustdoc()?;
    run(&mut environment.python("xtask/api.py --write rust candle python c cli"))
}
