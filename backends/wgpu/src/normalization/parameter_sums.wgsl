// Σg·x̂ and Σg over each part of each channel, through all images, where g is the gradient before the activation.
// include normalization/terms.wgsl

fn parameter_sums() {
    let share = own_share(false);
    let total = reduce_channels(sum_terms(share, false));
    if share.leads {
        write_of_gamma(place_of_sum(share.part, 0u, share.line), 0u, total.centered);
        write_of_beta(place_of_sum(share.part, 0u, share.line), 0u, total.plain);
    }
}
