// Batch norm, first pass: Welford's moments, with a team for each split of each channel.
// include normalization/write_moments.wgsl

fn batch_moments() {
    let slice = thread_slice(false);
    let total = team_reduce(moments_of(slice, true));
    if slice.is_leader {
        write_moments(slice, total);
    }
}
