//! Tensors of more than 2³¹ elements. Each repeats a small tile, so its result repeats the reference's result for that.

use polyop::{ops::*, *};

use crate::REFERENCE;

const LEAST: usize = (1 << 31) + (1 << 20);

fn repeated(tile: &Tensor, layout: Layout) -> Result<Tensor> {
    let (mut whole, tile) = (Tensor::zeros_with_layout(DType::BF16, layout)?, tile.as_slice::<bf16>()?);
    whole.as_mut_slice()?.chunks_mut(tile.len()).for_each(|part| part.copy_from_slice(tile));
    Ok(whole)
}

/// Tiles follow each other along `dim`, which is the outermost in memory. No tile has a power of two of elements, so an offset
/// that wraps at 32 bits meets other values. `shift(tiles)` is what their number adds to each result.
fn check_shifted(
    tile: Layout,
    dim: usize,
    shift: fn(f64) -> f64,
    call: impl Fn(&Tensor, &Config) -> Result<Tensor>,
) -> Result<()> {
    let mut small = Tensor::zeros_with_layout(DType::BF16, tile)?;
    small.assign_f64(&Vec::from_iter((0..tile.len()).map(|at| (at * 37 % 101) as f64 / 32.0 - 1.0)))?;
    let (tiles, mut shape) = (LEAST.div_ceil(tile.len()), tile.shape().to_vec());
    shape[dim] *= tiles;
    let layout =
        if tile.is_contiguous() { Layout::contiguous(&shape) } else { Layout::channels_last(&shape) };

    let (wanted, found) = (call(&small, &REFERENCE)?, call(&repeated(&small, layout?)?, &Config::new())?);
    let (wanted, found) = (wanted.as_slice::<bf16>()?, found.as_slice::<bf16>()?);
    assert_eq!(found.len(), wanted.len() * tiles);
    let mut checked: &[u16] = &[];
    for (number, part) in found.chunks(wanted.len()).enumerate() {
        if bytemuck::cast_slice::<_, u16>(part) != checked {
            for (found, wanted) in part.iter().zip(wanted) {
                let (found, wanted) = (found.to_f64(), wanted.to_f64() + shift(tiles as f64));
                assert!(
                    (found - wanted).abs() <= wanted.abs() / 128.0 + 1e-4,
                    "{shape:?}, tile {number}: {found}, not {wanted}"
                );
            }
            checked = bytemuck::cast_slice(part);
        }
    }
    Ok(())
}

fn check(tile: Layout, dim: usize, call: impl Fn(&Tensor, &Config) -> Result<Tensor>) -> Result<()> {
    check_shifted(tile, dim, |_| 0.0, call)
}

/// Many images in either layout, and one plane that is itself too large for 32 bits.
fn images() -> Result<[(Layout, usize); 3]> {
    let shape = [1, 24, 14, 30];
    Ok([
        (Layout::contiguous(&shape)?, 0),
        (Layout::channels_last(&shape)?, 0),
        (Layout::contiguous(&[1, 1, 14, 300])?, 2),
    ])
}

#[test]
#[ignore = "it needs 12 GB: cargo xtask test-large"]
fn activations() -> Result<()> {
    let (tile, handle) = (Layout::contiguous(&[7001])?, &Handle::new());
    check(tile, 0, |x, config| Ok(Gelu::run_with(handle, config, Gelu::args(x))?.out))?;
    check(tile, 0, |x, config| {
        Ok(SiluBackward::run_with(handle, config, SiluBackward::args(x, x))?.grad_input)
    })
}

#[test]
#[ignore = "it needs 12 GB: cargo xtask test-large"]
fn batch_normalization() -> Result<()> {
    let handle = &Handle::new();
    for (tile, dim) in images()? {
        check(tile, dim, |x, config| {
            Ok(NativeBatchNorm::run_with(handle, config, NativeBatchNorm::args(x, true, 0.1, 1e-5))?.out)
        })?;
        // With so large an epsilon, the gradient does not vanish though `grad_out` is the input.
        check(tile, dim, |x, config| {
            let saved = BatchNormStats::run_with(handle, config, BatchNormStats::args(x, 1.0))?;
            let args = NativeBatchNormBackward::args(x, x, true, 1.0, [true, false, false]);
            let args = args.save_mean(&saved.mean).save_invstd(&saved.invstd);
            Ok(NativeBatchNormBackward::run_with(handle, config, args)?.grad_input.unwrap())
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "it needs 12 GB: cargo xtask test-large"]
fn pooling() -> Result<()> {
    let handle = &Handle::new();
    for (tile, dim) in images()? {
        check(tile, dim, |x, config| Ok(MaxPool2d::run_with(handle, config, MaxPool2d::args(x, 2))?.out))?;
        check(tile, dim, |x, config| {
            Ok(AvgPool2d::run_with(handle, config, AvgPool2d::args(x, [1, 3]).stride(1).padding([0, 1]))?.out)
        })?;
        // The gradient lands where the indices say.
        check(tile, dim, |x, config| {
            let found =
                MaxPool2dWithIndices::run_with(handle, config, MaxPool2dWithIndices::args(x, [7, 3]))?;
            let args = MaxPool2dWithIndicesBackward::args(
                &found.out,
                x,
                [7, 3],
                [7, 3],
                0,
                1,
                false,
                &found.indices,
            );
            Ok(MaxPool2dWithIndicesBackward::run_with(handle, config, args)?.grad_input)
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "it needs 12 GB: cargo xtask test-large"]
fn softmax() -> Result<()> {
    let (tile, handle) = (Layout::contiguous(&[1, 21, 300])?, &Handle::new());
    for axis in [1, 2] {
        check(tile, 0, |x, config| Ok(Softmax::run_with(handle, config, Softmax::args(x).axis(axis))?.out))?;
    }
    check(tile, 0, |x, config| {
        Ok(SoftmaxBackward::run_with(handle, config, SoftmaxBackward::args(x, x))?.grad_input)
    })?;
    // One line.
    check_shifted(
        Layout::contiguous(&[7001])?,
        0,
        |tiles| -tiles.ln(),
        |x, config| Ok(Softmax::run_with(handle, config, Softmax::args(x).log(true))?.out),
    )
}

#[test]
#[ignore = "it needs 12 GB: cargo xtask test-large"]
fn between_the_layers() -> Result<()> {
    let (tile, handle) = (Layout::contiguous(&[1, 21, 300])?, &Handle::new());
    check(tile, 0, |x, config| Ok(Mul::run_with(handle, config, Mul::args(x, x))?.out))?;
    for dim in [1, 2] {
        check(tile, 0, |x, config| Ok(Sum::run_with(handle, config, Sum::args(x).dim(dim))?.out))?;
        check(tile, 0, |x, config| Ok(Cumsum::run_with(handle, config, Cumsum::args(x, dim))?.out))?;
    }
    check(tile, 0, |x, config| Ok(Topk::run_with(handle, config, Topk::args(x, 3))?.values))?;
    let rows = Tensor::from_vec(Vec::from_iter((0..21_i64).rev()), &[21])?;
    check(tile, 0, |x, config| {
        Ok(IndexSelect::run_with(handle, config, IndexSelect::args(x, 1, &rows))?.out)
    })?;
    check(tile, 0, |x, config| {
        Ok(ConstantPadNd::run_with(handle, config, ConstantPadNd::args(x, [1, 2]))?.out)
    })?;
    check(tile, 0, |x, config| {
        Ok(UpsampleLinear1d::run_with(handle, config, UpsampleLinear1d::args(x, 150, false))?.out)
    })
}

#[test]
#[ignore = "it needs 12 GB: cargo xtask test-large"]
fn a_graph() -> Result<()> {
    // Its rows pick single features, so the product is exact.
    let picks = Vec::from_iter((0..5 * 300).map(|at| bf16::from_f32(f32::from(at % 301 == 0))));
    let weight = Tensor::from_vec(picks, &[5, 300])?.into_constant();
    check(Layout::contiguous(&[21, 300])?, 0, |x, config| {
        let graph = Graph::new(Device::Cpu);
        let input = graph.input(x.dtype(), *x.layout());
        let doubled = graph.add(Abs::args(graph.add(Add::args(input, input))?.out))?.out;
        graph.output(graph.add(Relu::args(graph.add(Linear::args(doubled, &weight))?.out))?.out)?;
        Ok(graph.make_with(&Handle::new(), config)?.run(GraphArgs::new(&[x.view()]))?.remove(0))
    })
}
