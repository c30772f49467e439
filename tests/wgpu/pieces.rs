//! Calls whose tensors span more than one binding, and launches that are too long for one dispatch.

use polyop::{
    Call, Config, DType, ErrorKind, Layout, Result, Tensor, Transfer,
    ops::{Embedding, Mm, Relu},
    registry,
};

use crate::{limits::conforms, support, values};

/// Each of the problems below has a tensor that is larger.
const BINDING_BYTES: u64 = 64 << 10;

fn conform_in_pieces(lines: &[&str]) -> Result<()> {
    let limits = wgpu::Limits { max_storage_buffer_binding_size: BINDING_BYTES, ..Default::default() };
    let Some((_, _, device)) = support::own_wgpu_device(limits) else { return Ok(()) };
    lines.iter().try_for_each(|line| conforms(device, line))
}

#[test]
fn element_wise_operators_and_copies_are_cut() -> Result<()> {
    conform_in_pieces(&[
        "relu self=f32:4x9x30x30",
        "relu self=f16:70001:in_place",
        "add self=f32:200x130 other=f32:130",
        "copy input=f32:3x40x20x20 out=f16:3x40x20x20:channels_last",
        "where condition=bool:150x1 self=f32:150x200 other=f32:200",
        "dropout input=f32:3x50x200 p=0.5 seed=3",
        "cat tensors=f32:100x120+f32:100x130 dim=1",
    ])
}

#[test]
fn products_and_their_gradients_are_cut() -> Result<()> {
    conform_in_pieces(&[
        "linear input=f32:3x64 weight=f32:701x64 bias=f32:701",
        "mm self=f32:8x40 mat2=f32:40x1000",
        "gemm a=f32:16x300 b=f32:16x200 c=f32:200 trans_a=true",
        "bmm self=f32:9x50x50 mat2=f32:9x50x8",
        "conv input=f32:6x8x24x24 weight=f32:8x8x3x3 bias=f32:8",
        "conv_backward grad_output=f32:6x8x22x22 input=f32:6x8x24x24 weight=f32:8x8x3x3",
        "conv_backward grad_output=f32:1x64x22x22:channels_last input=f32:1x32x24x24:channels_last weight=f32:64x1x3x3 groups=32",
        "deconv_backward grad_output=f32:3x12x24x24 input=f32:3x4x12x12 weight=f32:4x12x2x2 strides=2",
        "attention_backward grad_output=f32:3x4x50x32 query=f32:3x4x50x32 key=f32:3x2x9x32 value=f32:3x2x9x32 output=f32:3x4x50x32 \
         logsumexp=f32:3x4x50",
    ])
}

#[test]
fn normalizations_pooling_and_reductions_are_cut() -> Result<()> {
    let batch = "weight=f32:12 running_mean=f32:12 running_var=f32:12";
    conform_in_pieces(&[
        &format!("native_batch_norm input=f32:8x12x16x16 {batch} training=true momentum=0.1 eps=1e-5"),
        &format!(
            "native_batch_norm input=f32:8x12x16x16:channels_last {batch} training=false momentum=0.1 eps=1e-5"
        ),
        "native_batch_norm_backward grad_out=f32:8x12x16x16:in_place input=f32:8x12x16x16 save_mean=f32:12 save_invstd=f32:12 \
         train=true eps=1e-5 output_mask=true,true,true",
        "normalization input=f32:3x100x96 kind=layer gamma=f32:96",
        "normalization_backward grad_output=f32:300x96 input=f32:300x96 kind=layer gamma=f32:96 mean=f32:300 variance=f32:300",
        "normalization input=f32:1x24x32x32 kind=group num_groups=6 gamma=f32:24",
        "softmax input=f32:40x1000",
        "softmax input=f32:200x150 axis=0",
        "max_pool2d self=f32:2x9x40x40 kernel_size=3 stride=2",
        "sum self=f32:60x500 dim=0",
        "cumsum self=f32:60x500 dim=1",
    ])
}

#[test]
fn tables_are_read_in_parts() -> Result<()> {
    conform_in_pieces(&[
        "embedding weight=f32:1001x48 indices=i64:3x50",
        "embedding weight=f16:50x64 indices=i64:900",
        "index_select self=f32:1001x48 dim=0 index=i64:20",
        "index_add self=f32:1001x48 dim=0 index=i64:20 source=f32:20x48",
    ])
}

#[test]
fn a_tensor_beyond_any_buffer_is_refused_without_being_cut() -> Result<()> {
    let Some((_, _, device)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
    for line in ["relu self=f32:1099511627776", "embedding weight=f32:1099511627776x4 indices=i64:2"] {
        let error = registry().make(&registry().parse(line, device)?, &Config::new()).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    }
    Ok(())
}

#[test]
fn gpt2s_table_and_a_large_activation_work_within_webgpus_default_limits() -> Result<()> {
    const ROWS: usize = 50_257;
    const FEATURES: usize = 768;
    let Some((_, _, device)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
    let rows = (0..ROWS).flat_map(|row| std::iter::repeat_n(row as f32, FEATURES));
    let table = Tensor::from_vec(rows.collect(), &[ROWS, FEATURES])?.to(device)?;
    let tokens = [0, 43_689, 43_690, 43_691, 50_256];
    let found =
        Embedding::run(Embedding::args(&table, &Tensor::from_vec(tokens.to_vec(), &[5])?.to(device)?))?.out;
    assert_eq!(values(&found)?, tokens.map(|token: i64| [token as f64; FEATURES]).concat());

    // The same table gives the logits.
    let ones = Tensor::from_vec(vec![1.0 / 256_f32; FEATURES], &[1, FEATURES])?.to(device)?;
    let logits = Mm::run(Mm::args(&ones, &table.view().permute(&[1, 0])?))?.out;
    assert!(values(&logits)?.into_iter().eq((0..ROWS).map(|row| 3.0 * row as f64)));
    drop(table);

    let mut x = polyop::zeros(device, DType::F32, Layout::contiguous(&[64, 64, 112, 112])?)?;
    Tensor::from_vec(vec![-1_f32, 2.0], &[2])?
        .copy_to(&mut x.view_mut().reshape(&[64 * 64 * 56 * 112, 2])?.select(0, 64 * 64 * 56 * 112 - 1)?)?;
    let y = Relu::run(Relu::args(&x))?.out;
    assert_eq!(values(&y.view().select(0, 63)?.select(0, 63)?.select(0, 111)?)?[109..], [0.0, 0.0, 2.0]);
    Ok(())
}

#[test]
fn a_product_that_takes_several_dispatches_is_whole() -> Result<()> {
    // Its 4.4 billion multiply-adds are more than one dispatch may have.
    const SIZE: usize = 1640;
    let Some((_, _, device)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
    let a = Tensor::from_vec((0..SIZE * SIZE).map(|index| (index / SIZE) as f32).collect(), &[SIZE, SIZE])?
        .to(device)?;
    let ones = Tensor::from_vec(vec![1_f32; SIZE * SIZE], &[SIZE, SIZE])?.to(device)?;
    let found = values(&Mm::run(Mm::args(&a, &ones))?.out)?;
    assert!(found.into_iter().eq((0..SIZE * SIZE).map(|index| (index / SIZE * SIZE) as f64)));
    Ok(())
}
