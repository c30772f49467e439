//! The project's chores. `cargo xtask` lists them.

mod arm;
mod bench;
mod conda;
mod cross;
mod dist;
mod fuzz;
mod generate;
mod lavapipe;
mod lint;
mod python;
mod soundness;
mod test;
mod web;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

const USAGE: &str = "usage: cargo xtask COMMAND
  test           the Rust tests of the CPU, CUDA (emulated) and wgpu back ends
  test --all     those, and the tests of Python, C, NVRTC, the example models, candle and the browser; it installs PyTorch
  test-candle    each twin of polyop-candle against candle's own module, forward and backward
  test-web       conformance on both devices in headless Chromium, and the page of examples/web
  test-large     tensors of more than 2^31 elements, in 12 GB of memory
  test-stress    eight threads for a minute, on the CPU and on wgpu
  test-models    stock models under torch.compile, against eager PyTorch
  test-valgrind  conformance of the SIMD kernels, graphs and GGUF files, under valgrind
  test-miri      tensors, calls and the fallback kernels, under Miri
  test-arm       the same on the NEON kernels, under qemu
  sass           the machine code of the hot CUDA kernels, against its limits; it needs no GPU
  fuzz           the problem notation, the command line's values, graphs and GGUF files, for ten minutes
  format         rewrites the sources with rustfmt, clang-format and ruff
  lint           rustfmt, clang-format, clippy for five systems, rustdoc, ruff, mypy, actionlint, the licences and the API's snapshots
  generate       rewrites the Python stubs, the table in docs/operators.md and the snapshots in api/
  bench          the cost of a call, and the layers of workloads.txt, between.txt and others.txt, here and as cut for 64 threads
  bench --peers  those of workloads.txt beside oneDNN, PyTorch and ONNX Runtime; rewrites docs/performance.md
  bench --peers --between
                 likewise, the operators between the layers, from between.txt
  bench --peers --recorded
                 likewise, the problems of ten models and those of awkward.txt
  bench --compiled [--match TEXT] [--rounds N] [--file PATH]
                 stock models under torch.compile beside four other engines; rewrites docs/performance.md and the README
  bench --models pretrained networks beside PyTorch and ONNX Runtime; rewrites docs/performance.md
  bench --candle pretrained networks on polyop-candle beside candle alone
  bench --integers
                 the 8-bit layers of three networks beside ONNX Runtime
  bench --cliffs [--seed N] [--problems N] [--match TEXT]
                 a sweep for problems on which polyop takes twice PyTorch's time
  web            the page of examples/web, in target/web
  dist           the program, the wheel and a script, for a GPU's machine that has no cargo";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace").into()
}

/// `program` with arguments that have no spaces in them, to run at the root of the repository.
fn command(program: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments.split_whitespace()).current_dir(root());
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("{} can't be started", command.get_program().display()))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// Copies a folder with all that is in it.
fn copy_files(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => copy_files(&entry.path(), &to.join(entry.file_name()))?,
            false => _ = fs::copy(entry.path(), to.join(entry.file_name()))?,
        }
    }
    Ok(())
}

fn cargo(arguments: &str) -> Result<()> {
    run(&mut command("cargo", arguments))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test"] => test::library(),
        ["test", "--all"] => test::all(),
        ["test-candle"] => test::candle(),
        ["test-web"] => web::test(),
        ["web"] => web::build(),
        ["test-arm"] => arm::test(),
        ["test-large"] => test::long("large"),
        ["test-stress"] => test::long("stress"),
        ["test-models"] => test::models(),
        ["test-valgrind"] => soundness::valgrind(),
        ["test-miri"] => soundness::miri(),
        ["sass"] => test::sass(),
        ["fuzz"] => fuzz::fuzz(),
        ["format"] => lint::format(),
        ["lint"] => lint::lint(),
        ["generate" | "api" | "docs" | "stubs"] => generate::generate(),
        ["bench"] => bench::alone(),
        ["bench", "--peers", ref options @ ..] => bench::peers(options),
        ["bench", "--compiled", ref options @ ..] => bench::compiled(options),
        ["bench", "--candle"] => cargo("bench --locked --package polyop-candle --bench models"),
        ["bench", "--models"] => bench::models(),
        ["bench", "--integers"] => bench::integers(),
        ["bench", "--cliffs", ref options @ ..] => bench::cliffs(options),
        ["dist"] => dist::dist(),
        _ => bail!("{USAGE}"),
    }
}
