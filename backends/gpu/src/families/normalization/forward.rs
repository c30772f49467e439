//! The launches of `normalization` and `native_batch_norm`.

use polyop_handle::{Result, Stream, View, ViewMut};
use polyop_ops::{
    kinds::State,
    normalization::{self, Arranged, NormalizationKind},
};

use super::{
    kernels::{add_layer_norm, affine, batch_moments, batch_statistics, for_merging, layer_norm, sum_splits},
    layer::{Layer, after, invstd_or_variance},
};
use crate::{
    Gpu, Launch,
    patterns::segments::{Partition, ReduceThenMap},
};

/// The moments that a split leaves: center, residue and M2.
const MOMENTS: usize = 3;

/// Instance norm's update of its running statistics, from the mean and the variance of each image.
struct RunningAverage<G: Gpu> {
    launch: Launch<G, sum_splits::Kernel>,
    /// 1 / images.
    mean_weight: f64,
    /// The same with Bessel's correction.
    variance_weight: f64,
}

enum Launches<G: Gpu> {
    Inference(Launch<G, affine::Kernel>),
    BatchTraining {
        moments: Launch<G, batch_moments::Kernel>,
        statistics: Launch<G, batch_statistics::Kernel>,
        affine: Launch<G, affine::Kernel>,
    },
    PerImage {
        normalize: ReduceThenMap<G, layer_norm::Kernel>,
        average: Option<RunningAverage<G>>,
    },
    WithResidual(Launch<G, add_layer_norm::Kernel>),
}

pub(super) struct Forward<G: Gpu> {
    launches: Launches<G>,
    per_channel_bytes: usize,
    pub workspace: usize,
}

impl<G: Gpu> Forward<G> {
    pub(super) fn new(layer: &Layer) -> Result<Self> {
        let Arranged { shape, uses_input_stats, sums_over_images, .. } = layer.arranged;
        let per_channel_bytes = layer.per_channel_bytes();
        if layer.arranged.adds_residual {
            let partition @ Partition { vectorization, .. } = layer.by_statistics()?;
            let launch =
                layer.launch(add_layer_norm::Kernel { vectorization }, &partition, partition.unsplit())?;
            return Ok(Self { launches: Launches::WithResidual(launch), per_channel_bytes, workspace: 0 });
        }
        if uses_input_stats && shape.kind != NormalizationKind::Batch {
            let partition = layer.by_statistics()?;
            let vectorization = partition.vectorization;
            let params = |segments| layer.params(&partition, segments);
            let normalize =
                ReduceThenMap::new(&partition, layer_norm::Kernel { vectorization }, MOMENTS, params)?;
            let (count, images) = (shape.count() as f64, shape.images as f64);
            let average = || {
                let launch = partition
                    .merge_images(sum_splits::Kernel { vectorization: for_merging(vectorization) })?;
                Ok(RunningAverage {
                    launch,
                    mean_weight: 1.0 / images,
                    variance_weight: count / (count - 1.0) / images,
                })
            };
            let average = sums_over_images.then(average).transpose()?;
            let workspace =
                normalize.workspace + usize::from(sums_over_images) * shape.images * 2 * per_channel_bytes;
            return Ok(Self {
                launches: Launches::PerImage { normalize, average },
                per_channel_bytes,
                workspace,
            });
        }

        let partition @ Partition { vectorization, across_segments, .. } = layer.by_planes()?;
        let affine = layer.launch(
            affine::Kernel { vectorization, across_segments },
            &partition,
            partition.for_map(),
        )?;
        if !uses_input_stats {
            return Ok(Self { launches: Launches::Inference(affine), per_channel_bytes, workspace: 0 });
        }
        let segments = partition.for_reduction();
        let launches = Launches::BatchTraining {
            moments: layer.launch(
                batch_moments::Kernel { vectorization, across_segments },
                &partition,
                segments,
            )?,
            statistics: partition
                .merge_splits(batch_statistics::Kernel { vectorization: for_merging(vectorization) })?,
            affine,
        };
        Ok(Self { launches, per_channel_bytes, workspace: MOMENTS * partition.partial_bytes(segments) })
    }

    pub(super) fn run(
        &self,
        operands: normalization::Forward<'_>,
        stream: Option<&dyn Stream>,
        workspace: View<'_>,
    ) -> Result<()> {
        let normalization::Forward { gamma, beta, activation, eps, momentum, .. } = operands;
        let y = operands.out.as_ref().map(ViewMut::view);
        let x = operands.input.or(y).expect("an input that is absent is in place");
        let [running_mean, running_var] =
            [&operands.moving_mean, &operands.moving_variance].map(|state| state.as_ref().map(State::view));
        let [save_mean, save_spread] =
            [&operands.mean, &operands.variance].map(|saved| saved.as_ref().map(ViewMut::view));
        let (decay, weight, bias) = (1.0 - momentum, gamma, beta);
        match &self.launches {
            Launches::Inference(affine) => {
                let (mean, variance) = (running_mean, running_var);
                let arguments = affine::Arguments {
                    x,
                    y,
                    mean,
                    variance,
                    weight,
                    bias,
                    save_mean,
                    save_spread,
                    activation,
                    eps,
                };
                affine.run(stream, &arguments)
            }
            Launches::BatchTraining { moments, statistics, affine } => {
                affine.check_binding(y)?;
                moments.run(stream, &batch_moments::Arguments { x, partials: workspace })?;
                let (save_invstd, save_variance) = invstd_or_variance(save_spread, operands.invstd);
                let arguments = batch_statistics::Arguments {
                    weight,
                    bias,
                    partials: workspace,
                    running_mean,
                    running_var,
                    save_mean,
                    save_invstd,
                    save_variance,
                    decay,
                    momentum,
                    eps,
                };
                statistics.run(stream, &arguments)?;
                // `batch_norm_stats` wants only the statistics.
                if y.is_none() {
                    return Ok(());
                }
                let arguments = affine::Arguments {
                    x,
                    y,
                    mean: Some(workspace),
                    variance: None,
                    weight: Some(after(workspace, self.per_channel_bytes)?),
                    bias: Some(after(workspace, 2 * self.per_channel_bytes)?),
                    save_mean: None,
                    save_spread: None,
                    activation,
                    eps,
                };
                affine.run(stream, &arguments)
            }
            Launches::WithResidual(launch) => {
                let (addition, y) = operands.addition.as_ref().zip(y).expect("the plan was made for them");
                let sum = addition.sum.view();
                let arguments = add_layer_norm::Arguments {
                    input: x,
                    residual: addition.residual.unwrap_or(sum),
                    x: sum,
                    y,
                    gamma,
                    beta,
                    save_mean,
                    save_spread,
                    activation,
                    eps,
                };
                launch.run(stream, &arguments)
            }
            Launches::PerImage { normalize, average } => {
                let image_statistics = after(workspace, normalize.workspace)?;
                let arguments = |y, partials| layer_norm::Arguments {
                    x,
                    y,
                    gamma,
                    beta,
                    partials,
                    save_mean,
                    save_spread,
                    image_statistics,
                    activation,
                    eps,
                };
                normalize.run(stream, y.expect("only batch norm can do without"), workspace, arguments)?;
                let Some(average) = average else { return Ok(()) };
                let arguments = sum_splits::Arguments {
                    partials: image_statistics,
                    old_first: running_mean,
                    old_second: running_var,
                    first: running_mean,
                    second: running_var,
                    decay,
                    first_weight: momentum * average.mean_weight,
                    second_weight: momentum * average.variance_weight,
                };
                average.launch.run(stream, &arguments)
            }
        }
    }
}
