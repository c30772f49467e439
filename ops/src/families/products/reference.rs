//! The definition of a convolution and of its gradients, as direct loops over contiguous f64.

use polyop_handle::{Result, View};

use super::{geometry::Geometry, tensors::Tensors};
use crate::Activation;

/// The offsets of the three elements in one multiply-add.
#[derive(Clone, Copy)]
struct Term {
    input: usize,
    weight: usize,
    output: usize,
}

impl Geometry {
    /// Visits every multiply-add of the forward operator, apart from those with padding.
    fn each_term(&self, mut visit: impl FnMut(Term)) {
        let (channels, filters) = (self.input_channels, self.output_channels);
        if self.batch * channels * filters == 0 {
            return;
        }
        let [depths, heights, widths] = self.axes.map(|axis| {
            let pairs = (0..axis.output).flat_map(|output| (0..axis.kernel).map(move |tap| (output, tap)));
            Vec::from_iter(pairs.filter_map(|(output, tap)| {
                Some(Term { input: axis.source(output, tap)?, weight: tap, output })
            }))
        });
        // Appends the coordinates along spatial dimension `dim` to the offsets so far.
        let nested = |outer: Term, dim: usize, inner: &Term| Term {
            input: outer.input * self.axes[dim].input + inner.input,
            weight: outer.weight * self.axes[dim].kernel + inner.weight,
            output: outer.output * self.axes[dim].output + inner.output,
        };
        // Groups are counted through the whole batch.
        for group in 0..self.batch * self.groups {
            for (filter, channel) in (0..filters).flat_map(|filter| (0..channels).map(move |c| (filter, c))) {
                let volume = Term {
                    input: group * channels + channel,
                    weight: (group % self.groups * filters + filter) * channels + channel,
                    output: group * filters + filter,
                };
                for plane in depths.iter().map(|depth| nested(volume, 0, depth)) {
                    for row in heights.iter().map(|height| nested(plane, 1, height)) {
                        for term in widths.iter().map(|width| nested(row, 2, width)) {
                            let swapped = Term { input: term.output, output: term.input, ..term };
                            visit(if self.is_transposed { swapped } else { term });
                        }
                    }
                }
            }
        }
    }

    pub(super) fn forward_reference(&self, tensors: Tensors<'_>, activation: Activation) -> Result<()> {
        let (x, w) = (values(tensors.input)?, values(tensors.weight)?);
        let (bias, residual) = (values(tensors.bias)?, values(tensors.residual)?);
        let mut out = tensors.out.expect("a forward operator has a result");
        let channel = channel_of(&out.view());
        let mut y = vec![0.0; out.len()];
        self.each_term(|term| y[term.output] += x[term.input] * w[term.weight]);
        for (at, y) in y.iter_mut().enumerate() {
            *y = activation.of(*y + bias.get(channel(at)).unwrap_or(&0.0) + residual.get(at).unwrap_or(&0.0));
        }
        out.assign_f64(&y)
    }

    pub(super) fn backward_reference(&self, tensors: Tensors<'_>) -> Result<()> {
        let (dy, x, w) = (values(tensors.grad_output)?, values(tensors.input)?, values(tensors.weight)?);
        let channel = channel_of(&tensors.grad_output.expect("a gradient has a grad_output"));
        let [mut dx, mut dw, mut db] = [x.len(), w.len(), self.filters()].map(|len| vec![0.0; len]);
        self.each_term(|term| {
            dx[term.input] += dy[term.output] * w[term.weight];
            dw[term.weight] += dy[term.output] * x[term.input];
        });
        dy.iter().enumerate().for_each(|(at, dy)| db[channel(at)] += dy);
        [(tensors.out, dx), (tensors.grad_weight, dw), (tensors.grad_bias, db)]
            .into_iter()
            .try_for_each(|(result, values)| result.map_or(Ok(()), |mut result| result.assign_f64(&values)))
    }
}

/// The elements in logical order. An absent tensor has none.
fn values(tensor: Option<View<'_>>) -> Result<Vec<f64>> {
    tensor.map_or(Ok(Vec::new()), |tensor| tensor.to_f64_vec())
}

/// Gives the channel of each element, by its index in logical order.
fn channel_of(tensor: &View<'_>) -> impl Fn(usize) -> usize + use<> {
    let channels = tensor.shape()[1];
    let plane: usize = tensor.shape()[2..].iter().product();
    move |at| at / plane % channels
}
