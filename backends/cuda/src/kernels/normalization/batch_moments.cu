// Batch norm, first pass: Welford's moments, with a team for each split of each channel.
#include "normalization/moments.cuh"

template <class V>
KERNEL batch_moments(Arguments<V> args) {
    ThreadSlice<V, V::ACROSS_SEGMENTS> slice(args.params, false);
    auto total = moments_of(slice, true, [&](const auto& offsets, int) { return load_batch<V>(args.x, offsets); });
    team_reduce(args.params.teams, total);
    if (slice.is_leader()) {
        write_moments(total, args.partials, slice);
    }
}
