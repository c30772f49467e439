// The moments of each part of each channel.
// include normalization/measure.wgsl

fn moments() {
    let share = own_share(false);
    let total = reduce_channels(measure(share, true));
    if share.leads {
        write_moments(share, total);
    }
}
