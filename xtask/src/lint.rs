//! All that is checked without running polyop.

use anyhow::{Context, Result, ensure};
use spdx::{Expression, ParseMode};

use crate::{cargo, command, python::Environment, run};

/// None of them asks more of a program that contains polyop than a notice.
const LICENCES: [&str; 8] =
    ["MIT", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "Zlib", "Unicode-3.0", "CC0-1.0"];

pub(crate) fn lint() -> Result<()> {
    cargo("fmt --all --check")?;
    licences()?;
    cargo("clippy --workspace --all-targets --locked -- -D warnings")?;
    for features in ["", "cuda", "wgpu"] {
        cargo(&format!("clippy --locked --no-default-features --features={features} -- -D warnings"))?;
    }
    rustdoc()?;
    let environment = Environment::with(&["mypy", "ruff"])?;
    [
        "-m ruff check",
        "-m ruff format --check --exclude ops.pyi --exclude *.md",
        "-m mypy",
        "xtask/api.py rust python c",
    ]
    .into_iter()
    .try_for_each(|tool| run(&mut environment.python(tool)))
}

pub(crate) fn rustdoc() -> Result<()> {
    run(command("cargo", "doc --workspace --no-deps --keep-going --locked")
        .env("RUSTDOCFLAGS", "-D warnings"))
}

/// Those of every crate that goes into a product, on any system.
fn licences() -> Result<()> {
    let tree = "tree --locked --target all --edges normal --prefix none --format {p}|{l}| -p polyop-cli -p polyop-python -p polyop-c";
    let output = command("cargo", tree).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for line in String::from_utf8(output.stdout)?.lines().filter(|line| !line.is_empty()) {
        let text = line.split('|').nth(1).unwrap_or_default();
        let expression = Expression::parse_mode(text, ParseMode::LAX)
            .ok()
            .with_context(|| format!("{line} names no licence"))?;
        let is_allowed =
            expression.evaluate(|it| it.license.id().is_some_and(|id| LICENCES.contains(&id.name)));
        ensure!(is_allowed, "{line} offers none of {LICENCES:?}");
    }
    Ok(())
}
