//! A kernel's machine code, as `nvdisasm` prints it, and the instructions on a path through it.

use std::{cmp::Reverse, collections::HashMap, ops::Range};

pub struct Instruction {
    /// With its modifiers, such as `LDG.E.128`.
    pub opcode: String,
    is_predicated: bool,
    /// The label that a branch goes to.
    label: Option<String>,
}

impl Instruction {
    pub fn is(&self, mnemonic: &str) -> bool {
        self.opcode.split('.').next() == Some(mnemonic)
    }

    /// Whether it loads 128 bits from global memory.
    pub fn is_wide_load(&self) -> bool {
        self.is("LDG") && self.opcode.contains(".128")
    }

    /// Whether it is a 128-bit access to global memory, or arithmetic on floats.
    pub fn moves_or_computes(&self) -> bool {
        let is_arithmetic =
            ["FADD", "FMUL", "FFMA", "FMNMX", "MUFU"].iter().any(|mnemonic| self.is(mnemonic));
        is_arithmetic || self.is_wide_load() || self.is("STG") && self.opcode.contains(".128")
    }
}

pub struct Listing {
    pub instructions: Vec<Instruction>,
    labels: HashMap<String, usize>,
}

/// What a thread executes on one path.
#[derive(Clone, Copy, Default)]
pub struct Path {
    /// The instructions that do the kernel's work, and all instructions.
    pub work: usize,
    pub instructions: usize,
}

impl Listing {
    pub fn parse(text: &str) -> Self {
        let mut listing = Self { instructions: Vec::new(), labels: HashMap::new() };
        for line in text.lines().map(str::trim) {
            if let Some(label) = line.strip_suffix(':') {
                listing.labels.insert(label.into(), listing.instructions.len());
            } else if let Some((_, code)) = line.strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
                let opcode = code
                    .split_whitespace()
                    .find(|word| !word.starts_with('@'))
                    .unwrap()
                    .trim_end_matches(';');
                let label = code
                    .split_once("`(")
                    .and_then(|(_, rest)| rest.split_once(')'))
                    .filter(|_| opcode.starts_with("BRA"));
                // A branch may also have its condition as an operand.
                let is_predicated = code.contains('@') || label.is_some() && code.contains(',');
                listing.instructions.push(Instruction {
                    opcode: opcode.into(),
                    is_predicated,
                    label: label.map(|it| it.0.into()),
                });
            }
        }
        listing
    }

    fn target(&self, index: usize) -> Option<usize> {
        self.instructions[index].label.as_ref().map(|label| self.labels[label])
    }

    /// The loops that have any of the `wanted` instructions, and no inner loop with one.
    pub fn innermost_loops(&self, wanted: fn(&Instruction) -> bool) -> Vec<Range<usize>> {
        let loops = (0..self.instructions.len())
            .filter_map(|end| Some(self.target(end).filter(|&start| start < end)?..end + 1));
        let loops = Vec::from_iter(loops.filter(|body| self.instructions[body.clone()].iter().any(wanted)));
        let has_inner = |outer: &Range<usize>| {
            loops.iter().any(|it| it != outer && outer.start <= it.start && it.end <= outer.end)
        };
        loops.iter().filter(|body| !has_inner(body)).cloned().collect()
    }

    /// Of the paths through `range` that have the most instructions of `work`, the shortest. So it leaves out optional code, such as
    /// a mask. It takes no branch backwards, and counts each instruction `weight(index)` times.
    pub fn working_path(
        &self,
        range: Range<usize>,
        work: fn(&Instruction) -> bool,
        weight: impl Fn(usize) -> usize,
    ) -> Path {
        // The best path from each instruction on, found from the last to the first.
        let mut best = vec![Path::default(); self.instructions.len() + 1];
        for index in range.clone().rev() {
            let (instruction, target) = (&self.instructions[index], self.target(index));
            let forward = target.filter(|&target| target > index);
            let leaves = instruction.is("EXIT").then_some(range.end).or(forward);
            let goes_on = (leaves.is_none() || instruction.is_predicated).then_some(index + 1);
            let next = leaves.into_iter().chain(goes_on).map(|next| best[next]);
            let Path { work: done, instructions } =
                next.max_by_key(|path| (path.work, Reverse(path.instructions))).unwrap();
            best[index] = Path {
                work: done + usize::from(work(instruction)),
                instructions: instructions + weight(index),
            };
        }
        best[range.start]
    }
}
