//! Make, Call and the returning form.

use polyop::{
    Call, Config, DType, Device, DeviceType, ErrorKind, InPlace, PoolingAlgorithm, Result, Tensor, View,
    ViewMut,
    ops::{AdaptiveMaxPool1d, MaxPool1d, NativeBatchNorm, NativeBatchNormBackward, Pooling},
};

use crate::counting;

#[test]
fn the_three_forms_agree() -> Result<()> {
    let (x, mut made, mut cached) = (counting(&[1, 1, 6]), [0.0_f32; 3], [0.0_f32; 3]);
    let args = || Pooling::args(&x, PoolingAlgorithm::AvgIncludePadding, 2, 2);
    let instance = Pooling::make(args())?;
    instance.call(args().out(&mut ViewMut::new(&mut made, &[1, 1, 3])?))?;
    Pooling::call(args().out(&mut ViewMut::new(&mut cached, &[1, 1, 3])?))?;
    for found in
        [&made, &cached, Pooling::run(args())?.out.as_slice()?, instance.run(args())?.out.as_slice()?]
    {
        assert_eq!(found, [0.5, 2.5, 4.5]);
    }
    Ok(())
}

#[test]
fn an_instance_shows_its_problem() -> Result<()> {
    let instance = MaxPool1d::make(MaxPool1d::args(&counting(&[2, 8, 3]).permute(&[0, 2, 1])?, 2))?;
    let expected = "max_pool1d self=f32:2x3x8:channels_last kernel_size=2 out=f32:2x3x4:channels_last";
    assert_eq!(instance.problem().to_string(), expected);
    assert_eq!(instance.problem().argument("out")?.operands()[0].strides(), [12, 1, 3]);
    assert_eq!(
        (instance.device(), instance.implementation_index(), instance.workspace_size_in_bytes()),
        (Device::Cpu, 0, 0)
    );
    Ok(())
}

#[test]
fn an_instance_refuses_another_problem_and_writes_nothing() -> Result<()> {
    let (x, mut out) = (counting(&[1, 8]), Tensor::zeros(DType::F32, &[1, 4])?);
    let instance = MaxPool1d::make(MaxPool1d::args(&x, 2))?;
    let error = instance.call(MaxPool1d::args(&x.view().flip(1)?, 2).out(&mut out)).unwrap_err();
    assert_eq!(error.to_string(), "max_pool1d: self is f32:1x8:8,-1, but the instance was made for f32:1x8");
    assert_eq!(
        instance.call(MaxPool1d::args(&x, 2).stride(1).out(&mut out)).unwrap_err().argument(),
        "stride"
    );
    assert_eq!(out.as_slice::<f32>()?, [0.0; 4]);
    Ok(())
}

#[test]
fn a_failed_call_leaves_the_running_statistics_alone() -> Result<()> {
    let (x, mut mean, mut variance, mut wrong) =
        (counting(&[4, 2]), counting(&[2]), counting(&[2]), counting(&[2, 4]));
    let args = NativeBatchNorm::args(&x, true, 0.5, 0.0).running_mean(&mut mean).running_var(&mut variance);
    let error = NativeBatchNorm::call(args.out(&mut wrong)).unwrap_err();
    assert_eq!(
        (error.kind(), error.operator(), error.argument()),
        (ErrorKind::Invalid, Some("native_batch_norm"), "out")
    );
    assert_eq!([mean.to_vec::<f32>()?, variance.to_vec()?], [[0.0, 1.0]; 2]);
    Ok(())
}

#[test]
fn a_missing_result_is_an_error_and_a_given_one_is_not_returned() {
    let (x, mut out) = (counting(&[1, 4]), counting(&[1, 2]));
    assert_eq!(
        AdaptiveMaxPool1d::call(AdaptiveMaxPool1d::args(&x, 2).out(&mut out)).unwrap_err().argument(),
        "indices"
    );
    assert_eq!(MaxPool1d::run(MaxPool1d::args(&x, 2).out(&mut out)).unwrap_err().argument(), "out");
}

#[test]
fn in_place_replaces_the_input() -> Result<()> {
    let mut x = counting(&[2, 2]);
    let mut args = NativeBatchNorm::args(InPlace(&mut x), true, 0.1, 0.0);
    NativeBatchNorm::call(&mut args)?;
    assert_eq!(NativeBatchNorm::run(args).unwrap_err().argument(), "out");
    assert_eq!(x.as_slice::<f32>()?, [-1.0, -1.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn scale_and_shift_gradients_go_to_two_rows_of_one_tensor() -> Result<()> {
    let (x, dy, mut both) = (counting(&[2, 2]), counting(&[2, 2]), Tensor::zeros(DType::F32, &[2, 2])?);
    let saved = NativeBatchNorm::run(NativeBatchNorm::args(&x, true, 0.1, 0.0))?;
    let args = |mask| {
        NativeBatchNormBackward::args(&dy, &x, true, 0.0, mask)
            .save_mean(&saved.save_mean)
            .save_invstd(&saved.save_invstd)
    };

    let (scale, shift) = both.view_mut().split(0, 1)?;
    NativeBatchNormBackward::call(
        args([false, true, true]).grad_weight(&mut scale.select(0, 0)?).grad_bias(&mut shift.select(0, 0)?),
    )?;
    assert_eq!(both.as_slice::<f32>()?, [2.0, 2.0, 2.0, 4.0]);

    let data_only = NativeBatchNormBackward::run(args([true, false, false]))?;
    assert!(
        data_only.grad_input.is_some() && data_only.grad_weight.is_none() && data_only.grad_bias.is_none()
    );
    Ok(())
}

#[test]
fn the_same_shapes_with_another_scalar_stride_order_or_bias_get_their_own_answers() -> Result<()> {
    let (x, mut bias) = (counting(&[2, 2]), counting(&[2]));
    let normalized = |x: View<'_>, eps: f64, bias: Option<&Tensor>| {
        NativeBatchNorm::run(NativeBatchNorm::args(&x, true, 0.1, eps).bias(bias))?.out.to_vec::<f32>()
    };
    assert_eq!(normalized(x.view(), 0.0, None)?, [-1.0, -1.0, 1.0, 1.0]);
    assert_eq!(normalized(x.view(), 3.0, None)?, [-0.5, -0.5, 0.5, 0.5]);
    assert_eq!(normalized(x.view().permute(&[1, 0])?, 3.75, None)?, [-0.25, -0.25, 0.25, 0.25]);
    assert_eq!(normalized(x.view(), 0.0, Some(&bias))?, [-1.0, 0.0, 1.0, 2.0]);
    // Nothing is cached by address.
    bias.assign(&[10.0_f32, 20.0])?;
    assert_eq!(normalized(x.view(), 0.0, Some(&bias))?, [9.0, 19.0, 11.0, 21.0]);
    assert_eq!(
        NativeBatchNorm::run(NativeBatchNorm::args(&x, true, 0.1, 0.0).bias(&bias.into_constant()))?
            .out
            .as_slice::<f32>()?[0],
        9.0
    );
    Ok(())
}

#[test]
fn the_reference_has_an_index_and_others_are_refused() -> Result<()> {
    assert_eq!(MaxPool1d::active_implementation_indices(DeviceType::Cpu), [0, Config::REFERENCE]);
    let x = counting(&[1, 4]);
    let make =
        |index| MaxPool1d::make_with(&Config::new().with_implementation(index), MaxPool1d::args(&x, 2));
    assert_eq!(make(Config::REFERENCE)?.implementation_index(), Config::REFERENCE);
    let error = make(7).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(error.to_string(), "max_pool1d: implementation 7 does not exist on cpu, which has [0, 255]");
    Ok(())
}

#[test]
fn tensors_on_two_devices_are_refused() {
    let elsewhere = polyop::memory::RawTensor::new(
        polyop::memory::Memory::at(std::ptr::null_mut()),
        counting(&[0]).with_device(Device::Wgpu(1)),
    );
    // SAFETY: it has no elements.
    let (weight, x) = (unsafe { View::from_raw(elsewhere) }, counting(&[2, 0]));
    let error = NativeBatchNorm::run(NativeBatchNorm::args(&x, true, 0.1, 0.0).weight(&weight)).unwrap_err();
    assert_eq!(error.to_string(), "native_batch_norm: weight is on wgpu:1, but input is on cpu");
}
