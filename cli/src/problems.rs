//! Problems from the command line or from a file.

use std::path::Path;

use anyhow::{Context, Result};
use polyop::{Device, dynamic::Problem, registry};

/// Joins arguments into lines, whether each problem was quoted or not. A word without `=` starts a new one.
pub(crate) fn lines(arguments: &[String]) -> Vec<String> {
    let (mut lines, mut in_comment) = (Vec::<String>::new(), false);
    for argument in arguments {
        // A shell that knows no comments passes a trace line's words on one by one.
        in_comment =
            argument.starts_with('#') || (in_comment && argument.contains('=') && !argument.contains(' '));
        for word in
            argument.lines().filter(|_| !in_comment).flat_map(|line| uncommented(line).split_whitespace())
        {
            match lines.last_mut() {
                Some(line) if word.contains('=') => *line += &format!(" {word}"),
                _ => lines.push(word.into()),
            }
        }
    }
    lines
}

fn uncommented(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// The valid problems of a file with one on each line.
pub(crate) fn read(path: &Path, device: Device) -> Result<Vec<Problem>> {
    let bytes = std::fs::read(path).with_context(|| path.display().to_string())?;
    // PowerShell redirects a trace as UTF-16, and Windows editors start with a byte-order mark.
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            let unit = if bytes[0] == 0xff { u16::from_le_bytes } else { u16::from_be_bytes };
            String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
        }
        _ => String::from_utf8_lossy(&bytes).into(),
    };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).zip(1..).filter(|(line, _)| !uncommented(line).is_empty());
    let parse =
        |line| registry().parse(line, device).and_then(|problem| problem.completed().map(|_| problem));
    lines
        .map(|(line, number)| parse(line).with_context(|| format!("{}, line {number}", path.display())))
        .collect()
}
