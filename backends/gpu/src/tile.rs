//! How the threads of a block share work: in teams, each of which has an item of its own.

use crate::Size;

/// The threads of every block: the most that WebGPU promises, and an eighth of what a multiprocessor holds.
pub const THREADS: usize = 256;

/// Teams and their members, as fields of a thread's number. From the lowest bit up, it counts `side_by_side` teams,
/// then a team's members, and then more teams. Neighbouring threads should read neighbouring memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    side_by_side: usize,
    pub members: usize,
}

impl Tile {
    /// Teams whose members read neighbouring memory. There are at least as many as `wanted`, if the block has room.
    pub(crate) fn along(wanted: usize) -> Self {
        Self::across(1, wanted)
    }

    /// As [`Self::along`], where it is `side_by_side` teams that read neighbouring memory.
    pub(crate) fn across(side_by_side: usize, wanted: usize) -> Self {
        let side_by_side = side_by_side.min(THREADS).next_power_of_two();
        Self { side_by_side, members: wanted.min(THREADS / side_by_side).next_power_of_two() }
    }

    pub(crate) fn teams(self) -> usize {
        THREADS / self.members
    }

    /// The kernels' `Tile`.
    pub(crate) fn sizes(self) -> [Size; 3] {
        [(self.side_by_side.ilog2() as usize).into(), (self.members.ilog2() as usize).into(), Size::End]
    }
}
