// Layer, RMS, group and instance norm, with a team for each split of each segment: one pass finds Welford's moments, and a second
// normalizes. Gamma and beta may vary along the segment.
// include normalization/merge_moments.wgsl
// include normalization/normalize.wgsl
// include normalization/write_moments.wgsl

fn layer_norm() {
    let params = &args.params;
    let slice = thread_slice(has_y());
    var total: Partial;
    if has_y() && has_partials() {
        total = merge_moments(slice.segment, slice.exists);
    } else {
        total = moments_of(slice, params.is_centered != 0u);
    }
    total = team_all_reduce(total);
    if !has_y() {
        if slice.is_leader {
            write_moments(slice, total);
        }
        return;
    }

    let statistics = normalize_segment(slice, total);
    if slice.split == 0u && slice.is_leader {
        let mean_offset = 2u * slice.segment - slice.segment_in_image;
        write_image_statistics(mean_offset, 0u, statistics.mean);
        write_image_statistics(mean_offset + params.segments.width, 0u, statistics.variance);
    }
}
