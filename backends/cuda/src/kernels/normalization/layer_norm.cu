// Layer, RMS, group and instance norm, with a team for each split of each segment: one pass finds Welford's moments,
// and a second normalizes. Gamma and beta may vary along the segment.
#include "normalization/normalize.cuh"

template <class V>
KERNEL layer_norm(Arguments<V> args) {
    using I = Index<V>;
    using R = Real<V>;
    const auto& params = args.params;
    ThreadSlice<V> slice(params, args.y != nullptr);

    TwoPassInput<V> x = {args.x};
    Moments<R, 1> total;
    if (args.y && args.partials) {
        total = merge_moments<V>(args.partials, params, slice.segment);
    } else {
        total = moments_of(slice, params.is_centered, [&](const Batch<I>& offsets, int) { return x.read(offsets); });
        x.end_first_pass(slice);
    }
    team_all_reduce(params.teams, total);
    if (!args.y) {
        if (slice.is_leader()) {
            write_moments(total, args.partials, slice);
        }
        return;
    }

    Statistics<R> statistics = normalize(args, slice, x, total);
    if (slice.split == 0 && slice.is_leader()) {
        I mean_offset = 2 * slice.segment - slice.segment_in_image;
        write_if_present(args.image_statistics, mean_offset, statistics.mean);
        write_if_present(args.image_statistics, mean_offset + params.segments.width.value, statistics.variance);
    }
}
