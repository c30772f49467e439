//! What must hold for any input of the parsers. `cargo xtask fuzz` searches for inputs that break it.
// It borrows a file of another package, so there is nothing to build once it is packaged.
#![cfg(any(test, feature = "libfuzzer"))]

#[path = "../../../cli/src/files/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only the readers are fuzzed")]
mod files;

use std::{fs, path::PathBuf, sync::LazyLock};

use polyop::{
    Config, Device, Graph, Placeholder, TensorSpec,
    dynamic::{Type, Value},
    registry,
};

/// A line is refused, or it reads back as it is written, and Make ends on it without a panic.
pub fn notation(bytes: &[u8]) {
    let Ok(problem) = registry().parse(&String::from_utf8_lossy(bytes), Device::Cpu) else { return };
    let made = registry().make(&problem, &Config::new());
    for line in [&problem].into_iter().chain(made.iter().map(|plan| plan.problem())).map(ToString::to_string)
    {
        let again = registry().parse(&line, Device::Cpu).unwrap_or_else(|error| panic!("{line}: {error}"));
        assert_eq!(again.to_string(), line);
    }
}

/// Each part between semicolons is a problem, and becomes a node of one graph. It reads the latest result of each dtype and shape that
/// it needs, or else a new input. The graph is refused, or all passes end on it without a panic.
pub fn graph(bytes: &[u8]) {
    let (graph, mut results) = (Graph::new(Device::Cpu), Vec::<Placeholder>::new());
    for line in String::from_utf8_lossy(bytes).split(';') {
        let Ok(problem) = registry().parse(line, Device::Cpu) else { continue };
        let parameters = problem.schema().parameters().iter().zip(problem.arguments());
        let mut unused = results.clone();
        let mut source = |spec: &TensorSpec| match unused
            .iter()
            .rposition(|it| (it.dtype(), it.shape()) == (spec.dtype(), spec.shape()))
        {
            Some(position) => unused.remove(position),
            None if spec.is_constant() && spec.len() < 1 << 12 => {
                let zeros = polyop::zeros_on(Device::Cpu, spec.dtype(), spec.shape()).expect("it is small");
                graph.constant(&zeros.into_constant()).expect("it is a constant")
            }
            None => graph.input(spec.dtype(), *spec.layout()),
        };
        let lists = Vec::from_iter(parameters.clone().map(|(parameter, argument)| {
            let read = argument.operands().iter().filter(|_| !parameter.is_result());
            Vec::from_iter(read.map(|operand| source(operand)))
        }));
        let values =
            Vec::from_iter(parameters.zip(&lists).map(|((parameter, argument), list)| match list[..] {
                _ if parameter.is_result() => Value::None,
                [] => argument.value(),
                [one] if !matches!(parameter.ty(), Type::Tensors(_)) => Value::Placeholder(one.id()),
                _ => Value::Placeholders(list),
            }));
        results.extend(graph.add_values(problem.schema(), &values).into_iter().flatten().flatten());
    }
    if results.last().is_some_and(|&last| graph.output(last).is_ok()) {
        _ = graph.make();
    }
}

/// As [`notation`], for what `polyop run` takes: an operator with `name=value` words, and the bytes of a tensor's file.
pub fn values(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let mut words = text.split(' ');
    let Ok(schema) = registry().schema(words.next().unwrap_or_default()) else { return file(bytes) };
    let Ok(texts) = schema.assign(words) else { return };
    for (parameter, text) in schema.parameters().iter().zip(texts) {
        if let Some(Ok(Value::Attribute(attribute))) = text.map(|text| parameter.parse(text)) {
            let Ok(Value::Attribute(again)) = parameter.parse(&attribute.to_string()) else {
                panic!("{attribute}")
            };
            assert_eq!(again.to_string(), attribute.to_string());
        }
    }
}

fn file(bytes: &[u8]) {
    static STEM: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::temp_dir().join(format!("polyop-fuzz-{}", std::process::id())));
    let path = STEM.with_extension(if bytes.starts_with(&[0x93]) { "npy" } else { "safetensors" });
    fs::write(&path, bytes).expect("the temporary folder can be written");
    for entry in ["", ":x"] {
        let tensor = files::load(&format!("{}{entry}", path.display()));
        assert!(tensor.iter().all(|it| it.size_in_bytes() <= bytes.len()), "it is larger than its file");
    }
    fs::remove_file(path).expect("it was just written");
}

#[cfg(test)]
mod tests {
    #[test]
    fn hard_inputs_are_refused_or_made() {
        for line in include_str!("../found.txt").lines() {
            super::notation(line.as_bytes());
            super::graph(line.as_bytes());
            super::values(line.as_bytes());
        }
    }
}
