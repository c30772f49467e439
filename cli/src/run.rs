//! `polyop run`: one call on tensors in files.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use polyop::{
    Config, Device, Handle, Tensor, Transfer,
    dynamic::{Access, Parameter, Passed, Problem, Type},
    registry,
};

use crate::files;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// An operator, as `polyop ops` lists it
    operator: String,

    /// Such as `training=true`, `eps=1e-5`, `kernel=3,3`, `input=x.npy` or `weight=model.safetensors:bn1.weight`
    #[arg(value_name = "NAME=VALUE")]
    arguments: Vec<String>,

    /// The .safetensors file that gets each result and each updated tensor
    #[arg(long)]
    out: PathBuf,

    /// An implementation index
    #[arg(long)]
    implementation: Option<u32>,
}

fn load(source: &str, device: Device) -> Result<Tensor> {
    let tensor = files::load(source)?;
    Ok(if device == Device::Cpu { tensor } else { tensor.to(device)? })
}

pub(crate) fn run(options: &Options, device: Device, out: &mut impl Write) -> Result<()> {
    let is_safetensors = options.out.extension().is_some_and(|it| it.eq_ignore_ascii_case("safetensors"));
    ensure!(is_safetensors, "{}: the output must be a .safetensors file", options.out.display());
    let schema = registry().schema(&options.operator)?;
    let (parameters, texts) =
        (schema.parameters(), schema.assign(options.arguments.iter().map(String::as_str))?);

    let mut attributes: Vec<_> = parameters.iter().map(Parameter::default).collect();
    let mut tensors = Vec::new();
    for ((parameter, text), value) in parameters.iter().zip(texts).zip(&mut attributes) {
        let name = parameter.name();
        ensure!(
            text.is_none() || !parameter.is_result(),
            "{}: {name} is a result, which goes to --out",
            schema.name()
        );
        let sources = match (parameter.ty(), text) {
            (Type::Tensors(_), Some(text)) => text.split('+').collect(),
            (Type::Tensor(_), Some(text)) if !text.eq_ignore_ascii_case("none") => vec![text],
            (_, Some(text)) => {
                *value = parameter.parse(text).map_err(|error| error.in_operator(schema.name()))?;
                Vec::new()
            }
            (_, None) => Vec::new(),
        };
        tensors.push(
            sources
                .into_iter()
                .map(|source| load(source, device).context(name))
                .collect::<Result<Vec<Tensor>>>()?,
        );
    }

    let arguments =
        parameters.iter().zip(attributes).zip(&mut tensors).map(|((parameter, attribute), tensors)| {
            match parameter.access() {
                _ if tensors.is_empty() => Passed::Value(attribute),
                Some(Access::Update) => Passed::Written(tensors.iter_mut().map(Tensor::view_mut).collect()),
                _ => Passed::Read(tensors.iter().map(Tensor::view).collect()),
            }
        });
    let mut arguments: Vec<_> = arguments.collect();
    let mut values = schema.values(&mut arguments);
    let config =
        options.implementation.map_or(Config::new(), |index| Config::new().with_implementation(index));
    let problem = Problem::of(schema, &values)?.with_results(true)?;
    let handle = Handle::new();
    let results = registry().returning(&problem, &handle, &mut values, |values| {
        registry().call(schema, &handle, &config, values)
    })?;

    let mut entries = Vec::new();
    for (position, parameter) in
        parameters.iter().enumerate().filter(|&(position, _)| problem.writes(position))
    {
        let written = if parameter.is_result() { &results[position] } else { &tensors[position] };
        for (item, tensor) in written.iter().enumerate() {
            let suffix =
                if matches!(parameter.ty(), Type::Tensors(_)) { format!(".{item}") } else { String::new() };
            entries.push((format!("{}{suffix}", parameter.name()), tensor));
        }
    }
    files::save(&options.out, &entries)?;
    Ok(entries
        .iter()
        .try_for_each(|(name, tensor)| writeln!(out, "{name}: {} {:?}", tensor.dtype(), tensor.shape()))?)
}
