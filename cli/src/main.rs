//! The `polyop` command. It works from the schemas, so it knows every operator and names none.

mod bench;
mod files;
mod list;
mod problems;
mod run;
mod verify;

use std::{io, process::ExitCode};

use clap::{Parser, Subcommand};
use polyop::Device;

/// Deep-learning operators: run them on files, time them, and check them on this machine.
#[derive(Parser)]
#[command(name = "polyop", version)]
struct Cli {
    /// cpu, cuda:N or wgpu:N
    #[arg(long, global = true)]
    device: Option<Device>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Lists the devices, the ISA level, and why an absent back end is absent
    Devices,
    /// Lists the operators, or shows one's arguments and implementations
    Ops {
        /// An operator
        name: Option<String>,
    },
    /// Makes one call on tensors in files
    Run(run::Options),
    /// Times problems on each implementation
    Bench(bench::Options),
    /// Compares the implementations with the f64 reference
    Verify(verify::Options),
}

fn execute(Cli { device, command }: Cli, out: &mut impl io::Write) -> anyhow::Result<()> {
    let chosen = device.unwrap_or_default();
    let require_device = || {
        let present =
            polyop::registry().devices(chosen.device_type())?.iter().any(|info| info.device == chosen);
        anyhow::ensure!(present, "there is no device {chosen}: see `polyop devices`");
        Ok(chosen)
    };
    match command {
        Command::Devices => list::devices(device, out),
        Command::Ops { name: None } => list::operators(chosen, out),
        Command::Ops { name: Some(name) } => list::operator(&name, chosen, out),
        Command::Run(options) => run::run(&options, require_device()?, out),
        Command::Bench(options) => bench::bench(&options, require_device()?, out),
        Command::Verify(options) => verify::verify(&options, require_device()?, out),
    }
}

fn main() -> ExitCode {
    match execute(Cli::parse(), &mut io::stdout()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output has seen enough.
        Err(error)
            if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            // Messages of parsers can run to several lines.
            eprintln!("polyop: {}", format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" "));
            ExitCode::FAILURE
        }
    }
}
