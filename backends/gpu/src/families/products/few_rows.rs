//! When `gemv` takes a product, and how its teams share K.

use polyop_ops::products::Role;

use super::{
    kernels::gemv,
    modes::Modes,
    schedule::{GemmKernel, Schedule, SplitRule, Target, Tile},
};
use crate::{Kernel, Machine, Variant, kernel::THREADS, patterns::Teams};

/// The rows of a tile, unless there is only one, and its columns where B is K-major. The kernels have the same constants.
pub(super) const ROWS: usize = 4;
const COLUMNS: usize = 4;

/// Where B is N-major, so many teams are interleaved: with 16-byte vectors, they read one cache line together.
const INTERLEAVED_TEAMS: usize = 8;

/// Where B is K-major, a team has at least the threads that read one cache line.
const MIN_TEAM_SIZE: usize = 8;

/// The fewest steps along K that a thread takes, to pay for its team's reduction.
const MIN_STEPS: usize = 2;

/// The most loop iterations of a thread for one step, if the shader's compiler unrolls nothing.
const ITERATIONS_PER_STEP: usize = 16;

fn as_given(modes: &Modes, target: &Target, max_rows: usize) -> Option<Schedule> {
    let size = modes.size();
    let takes = |lanes: usize| match modes.has_a {
        true => modes.has_vectors(Role::A, modes.k.first(), lanes),
        false => size.k.is_multiple_of(lanes),
    };
    let mut vectors =
        target.vectors(modes).filter(|it| size.m <= max_rows && !modes.gathers() && takes(it.lanes));
    let (vectorization, b_is_k_major) =
        vectors.find_map(|it| Some((it, modes.is_k_major(Role::B, it.lanes)?)))?;
    let (lanes, has_four_rows) = (vectorization.lanes, size.m > 1);
    let tile = Tile {
        m: if has_four_rows { ROWS } else { 1 },
        n: if b_is_k_major { COLUMNS } else { lanes },
        k: lanes,
    };

    let resident_threads = target.machine.resident_blocks * THREADS;
    let wanted =
        (resident_threads / tile.count(size)).max(MIN_TEAM_SIZE).min(size.k.div_ceil(lanes * MIN_STEPS));
    let teams =
        Teams::interleaved(if b_is_k_major { 1 } else { INTERLEAVED_TEAMS.min(size.n / lanes) }, wanted);
    let tile = Tile { k: lanes * teams.size(), ..tile };
    let rule = SplitRule {
        resident_tiles: resident_threads / teams.size(),
        min_length: MIN_STEPS * tile.k,
        iterations: ITERATIONS_PER_STEP,
    };
    let kernel = GemmKernel::Gemv(gemv::Kernel { vectorization, has_four_rows, b_is_k_major });
    Some(Schedule { teams, ..Schedule::new(kernel, modes.clone(), tile, rule) })
}

/// For a product with at most `max_rows` rows or columns. The larger factor plays B, which is read once for every [`ROWS`] rows.
pub(super) fn schedule(modes: &Modes, target: &Target, max_rows: usize) -> Option<Schedule> {
    let size = modes.size();
    match modes.transposed().filter(|_| size.n < size.m) {
        Some(transposed) => {
            Some(Schedule { is_transposed: true, ..as_given(&transposed, target, max_rows)? })
        }
        None => as_given(modes, target, max_rows),
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let all = |vectorization| {
        [(false, false), (false, true), (true, false), (true, true)].map(|(has_four_rows, b_is_k_major)| {
            gemv::Kernel { vectorization, has_four_rows, b_is_k_major }.variant()
        })
    };
    machine.float_vectors().flat_map(all).collect()
}
