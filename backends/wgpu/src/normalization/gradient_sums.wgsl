// Σdy and Σdy·(x − mean) over each part of each channel.
// include include/summing.wgsl
// include include/pairs.wgsl
// include normalization/layer.wgsl

fn gradient_sums() {
    let share = own_share(false);
    let center = read_mean(share.line, APART);
    var total = Partial();
    for (var position = share.first; position < share.end; position += BATCH * members()) {
        let batch = batch_at(share, position);
        // Summed apart first, so that the total is rounded once a batch.
        var sums = Partial();
        for (var k = 0u; k < BATCH; k++) {
            let gradient = read_dy(batch.offsets[k], 1u);
            let product = gradient * rounded(read_x(batch.offsets[k], 1u) - center);
            sums = merged(sums, Partial(select(vec4f(), gradient, batch.taken[k]), select(vec4f(), product, batch.taken[k])));
        }
        total = merged(total, sums);
    }

    total = reduce_channels(total);
    if share.leads {
        write_sums(place_of_sum(share.part, 0u, share.line), APART, total.plain);
        write_sums(place_of_sum(share.part, 1u, share.line), APART, total.centered);
    }
}
