//! `polyop devices` and `polyop ops`.

use std::io::Write;

use anyhow::Result;
use polyop::{
    Device, DeviceType,
    dynamic::{Access, Parameter, Schema, Value},
    registry,
};

pub(crate) fn devices(only: Option<Device>, out: &mut impl Write) -> Result<()> {
    for &device_type in DeviceType::ALL.iter().filter(|&&it| only.is_none_or(|only| only.device_type() == it))
    {
        match registry().devices(device_type) {
            Ok(devices) => {
                devices.iter().try_for_each(|info| writeln!(out, "{:8}{}", info.device, info.description))?
            }
            // Only a bad setting takes the CPU away.
            Err(error) if device_type == DeviceType::Cpu => return Err(error.into()),
            Err(error) => writeln!(out, "{device_type:8}absent: {error}")?,
        }
    }
    Ok(())
}

fn implementations(schema: &Schema, device: Device) -> String {
    let all = registry().implementations(schema, device.device_type());
    let all: Vec<_> = all.iter().map(|it| format!("{} {}", it.index(), it.name())).collect();
    if all.is_empty() { "none".into() } else { all.join(", ") }
}

/// `weight?`, `dilation=1`.
fn declared(parameter: &Parameter) -> String {
    let name = parameter.name();
    match parameter.default() {
        Value::Attribute(default) => format!("{name}={default}"),
        Value::Scalar(default) => format!("{name}={default:?}"),
        _ if parameter.is_optional() => format!("{name}?"),
        _ => name.into(),
    }
}

fn signature(schema: &Schema) -> String {
    let [arguments, results] = [false, true].map(|results| {
        schema
            .parameters()
            .iter()
            .filter(|it| it.is_result() == results)
            .map(declared)
            .collect::<Vec<_>>()
            .join(", ")
    });
    format!("{}({arguments}) -> {results}", schema.name())
}

pub(crate) fn operators(device: Device, out: &mut impl Write) -> Result<()> {
    for schema in registry().schemas() {
        writeln!(out, "{}  [{}]", signature(schema), implementations(schema, device))?;
    }
    Ok(())
}

pub(crate) fn operator(name: &str, device: Device, out: &mut impl Write) -> Result<()> {
    let schema = registry().schema(name)?;
    writeln!(out, "{}\n\n{}\n", signature(schema), schema.doc())?;
    let width = schema.parameters().iter().map(|it| declared(it).len()).max().unwrap_or_default();
    for parameter in schema.parameters() {
        let takes = match parameter.access() {
            _ if parameter.is_result() => "a result".into(),
            Some(Access::Overwrite) => format!("{}, may be in place", parameter.ty()),
            _ => parameter.ty().to_string(),
        };
        writeln!(out, "  {:width$}  {} ({takes})", declared(parameter), parameter.doc())?;
    }
    if schema.core() != schema {
        write!(out, "\nA front of {}.", schema.core().name())?;
    }
    Ok(writeln!(out, "\nImplementations on {}: {}", device.device_type(), implementations(schema, device))?)
}
