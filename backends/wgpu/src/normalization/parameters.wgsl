// For the kernels along whose lines gamma and beta vary. The last scalar is eps.
// include include/activation.wgsl
// include normalization/layer.wgsl

const ACROSS = false;

struct Parameters {
    scale: vec4f,
    shift: vec4f,
}

// Of the lanes at `offset`. They are of one channel, or if planes are single elements, of neighbours.
fn parameters_at(offset: u32) -> Parameters {
    let job = arguments.sizes.job;
    let channel = offset / job.plane % job.channels;
    let stride = u32(job.plane == 1u);
    return Parameters(read_gamma_or(channel, stride, 1.0), read_beta_or(channel, stride, 0.0));
}
