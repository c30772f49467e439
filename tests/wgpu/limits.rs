//! Tensors that meet the limits of WebGPU.

use polyop::{
    Call, Config, DType, Device, ErrorKind, InPlace, Layout, Result, Tensor, Transfer, bf16, f16,
    ops::{AdaptiveAvgPool1d, Copy, MaxPool1d, Mul, NativeBatchNorm, NativeBatchNormBackward},
    registry,
};
use polyop_conformance::Case;

use crate::{counting, on_each, support, values};

pub(crate) fn conforms(device: Device, line: &str) -> Result<()> {
    let case = Case::new(&registry().parse(line, device)?, 0)?.tame();
    assert_eq!(case.verify(registry(), &[Config::new()]).unwrap_or_else(|failure| panic!("{failure}")), 1);
    Ok(())
}

#[test]
fn a_view_may_start_at_any_element() {
    on_each(|device| {
        let all = counting(&[200])?.to(device)?;
        for start in [1, 2, 4, 63, 64, 65, 128] {
            let x = all.view().slice(0, start..start + 8, 1)?.reshape(&[4, 2])?;
            let wanted = [1, 3, 5, 7].map(|index| (start + index) as f64);
            assert_eq!(values(&MaxPool1d::run(MaxPool1d::args(&x, 2))?.out)?, wanted);
            assert_eq!(values(&Copy::run(Copy::args(&x))?.out)?[7], wanted[3]);
        }
        Ok(())
    });
}

#[test]
fn views_of_one_buffer_are_read_and_written_in_one_call() {
    on_each(|device| {
        let mut both = counting(&[2, 1, 6])?.to(device)?;
        let (input, out) = both.view_mut().split(0, 1)?;
        MaxPool1d::call(MaxPool1d::args(&input, 2).out(&mut out.slice(2, 0..3, 1)?))?;
        assert_eq!(values(&both)?[5..10], [5.0, 1.0, 3.0, 5.0, 9.0]);

        let mut x = counting(&[2, 3])?.to(device)?;
        let mut statistics = polyop::zeros(device, DType::F32, Layout::contiguous(&[2, 3])?)?;
        let (mean, invstd) = statistics.view_mut().split(0, 1)?;
        let (mut mean, mut invstd) = (mean.select(0, 0)?, invstd.select(0, 0)?);
        NativeBatchNorm::call(
            NativeBatchNorm::args(InPlace(&mut x), true, 0.1, 1.75)
                .save_mean(&mut mean)
                .save_invstd(&mut invstd),
        )?;
        assert_eq!(values(&x)?, [-0.75, -0.75, -0.75, 0.75, 0.75, 0.75]);

        let (x, mut scale_shift) = (counting(&[2, 3])?.to(device)?, counting(&[2, 3])?.to(device)?);
        let (scale, shift) = scale_shift.view_mut().split(0, 1)?;
        let (mut scale, mut shift) = (scale.select(0, 0)?, shift.select(0, 0)?);
        let args = NativeBatchNormBackward::args(&x, &x, true, 0.0, [false, true, true])
            .save_mean(&mean)
            .save_invstd(&invstd);
        NativeBatchNormBackward::call(args.grad_weight(&mut scale).grad_bias(&mut shift))?;
        assert_eq!(values(&scale_shift)?, [2.25, 2.25, 2.25, 3.0, 5.0, 7.0]);
        Ok(())
    });
}

/// wgpu does not check WebGPU's rule against overlapping writable bindings, so polyop does, in a debug build.
#[test]
fn tensors_that_overlap_in_a_buffer_share_a_binding() {
    on_each(|device| {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let cast =
                |shape: &[usize]| Copy::run(Copy::args(&counting(shape)?).dtype(dtype))?.out.to(device);
            // With packed lanes and without.
            for len in [8, 7] {
                let mut x = cast(&[len])?;
                let squares: Vec<_> = (0..len).map(|index| (index * index) as f64).collect();
                assert_eq!(values(&Mul::run(Mul::args(&x, &x))?.out)?, squares);
                Mul::call(Mul::args(InPlace(&mut x), &cast(&[len])?))?;
                assert_eq!(values(&x)?, squares);
            }

            // The two columns of a matrix, whose ranges interleave.
            let mut columns = cast(&[3, 2])?;
            let (left, mut right) = columns.view_mut().split(1, 1)?;
            Copy::call(Copy::args(&left).out(&mut right))?;
            assert_eq!(values(&columns)?, [0.0, 0.0, 2.0, 2.0, 4.0, 4.0]);
        }

        // Neighbours of different dtypes, whose bindings start at the same aligned offset.
        for dtype in [DType::F16, DType::U8, DType::I64] {
            let layout = Layout::contiguous(&[8])?;
            let mut bytes = polyop::zeros(device, DType::U8, Layout::contiguous(&[96])?)?;
            let (front, back) = bytes.view_mut().split(0, 32)?;
            let mut floats = front.reinterpret(DType::F32, layout)?;
            let mut cast = back.reinterpret(dtype, layout)?;
            counting(&[8])?.copy_to(&mut floats)?;
            Copy::call(Copy::args(&floats).out(&mut cast))?;
            assert_eq!(values(&cast)?, values(&counting(&[8])?)?);
            assert_eq!(values(&floats)?, values(&counting(&[8])?)?);
        }

        // Values of 32 bits beside indices of 64, in the workspace.
        conforms(device, "adaptive_max_pool1d self=f32:1x100000 output_size=1")
    });
}

#[test]
fn neighbours_that_are_too_large_for_one_binding_still_work() -> Result<()> {
    const LEN: usize = 200_001;
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 1 << 20, ..Default::default() };
    let Some((_, _, device)) = support::own_wgpu_device(limits) else { return Ok(()) };
    let mut halves = counting(&[2, LEN])?.to(device)?;
    let (first, mut second) = halves.view_mut().split(0, 1)?;
    Copy::call(Copy::args(&first).out(&mut second))?;
    assert!(values(&second)? == values(&counting(&[LEN])?)?);
    Ok(())
}

#[test]
fn a_call_may_have_more_tensors_than_a_shader_has_bindings() {
    let given = ["weight", "running_mean", "running_var", "save_mean", "save_invstd"]
        .map(|name| format!("{name}=f32:4"))
        .join(" ");
    let line = format!(
        "native_batch_norm_backward grad_out=f32:3x4x5 input=f32:3x4x5 {given} train=true eps=1e-5 output_mask=true,true,true"
    );
    on_each(|device| conforms(device, &line));
}

#[test]
fn empty_tensors_work() {
    let statistics = "running_mean=f32:4 running_var=f32:4";
    on_each(|device| {
        assert!(values(&Tensor::zeros(DType::F16, &[0, 3])?.to(device)?)?.is_empty());
        conforms(device, "max_pool1d self=f32:0x3x8 kernel_size=2")?;
        conforms(device, "adaptive_pooling_backward grad_output=f32:1x4x0 input=f32:1x4x5 algorithm=max")?;
        conforms(
            device,
            &format!("native_batch_norm input=f32:0x4 {statistics} training=false momentum=0 eps=1"),
        )?;
        let tensors = format!("grad_out=f32:2x4x0 input=f32:2x4x0 {statistics}");
        conforms(
            device,
            &format!("native_batch_norm_backward {tensors} train=false eps=1 output_mask=true,true,true"),
        )
    });
}

#[test]
fn narrow_elements_leave_the_rest_of_their_word_alone() {
    on_each(|device| {
        for (dtype, range) in [DType::F16, DType::BF16, DType::U8]
            .into_iter()
            .flat_map(|it| [1..2, 1..6, 2..5, 0..7, 3..9].map(|range| (it, range)))
        {
            let cast = |tensor: &Tensor| Copy::run(Copy::args(tensor).dtype(dtype)).map(|it| it.out);
            let (zeros, wanted) = (
                Tensor::zeros(dtype, &[range.len()])?,
                (0..9).map(|it| if range.contains(&it) { 0.0 } else { it as f64 }),
            );
            // From the host, by the device's own copy, and by a kernel with a cast.
            for source in [
                zeros.to(Device::Cpu)?,
                zeros.to(device)?,
                Tensor::zeros(DType::F32, zeros.shape())?.to(device)?,
            ] {
                let mut all = cast(&counting(&[9])?)?.to(device)?;
                let mut part = all.view_mut().slice(0, range.clone(), 1)?;
                if source.dtype() == dtype {
                    source.copy_to(&mut part)
                } else {
                    Copy::call(Copy::args(&source).out(&mut part))
                }?;
                assert_eq!(values(&part)?, vec![0.0; range.len()]);
                assert_eq!(values(&all)?, wanted.clone().collect::<Vec<_>>());
            }
        }
        Ok(())
    });
}

#[test]
fn more_than_65535_workgroups_run() {
    on_each(|device| {
        // A cast to an integer takes one element a thread.
        let bytes: Vec<u8> = (0..65_536 * 256 + 77).map(|index: u32| (index % 127) as u8).collect();
        let x = Tensor::from_vec(bytes.clone(), &[bytes.len()])?.to(device)?;
        assert!(Copy::run(Copy::args(&x).dtype(DType::I8))?.out.to(Device::Cpu)?.as_bytes()? == bytes);
        Ok(())
    });
}

#[test]
fn casts_of_i64_and_of_special_floats_have_the_cpus_bits() {
    let edges = (0..63).flat_map(|shift| {
        [1_i64, 3, (1 << 24) + 1, (1 << 24) + 3, (1 << 25) + 2].map(|it| it.wrapping_shl(shift))
    });
    let integers: Vec<_> =
        edges.flat_map(|it| [it, it.wrapping_neg(), it.wrapping_sub(1), it.wrapping_add(1)]).collect();
    let every_16_bits = || (0..=u16::MAX).collect::<Vec<_>>();
    let halfway: Vec<_> = (0..1 << 20).map(|index| f32::from_bits(index << 12)).step_by(3).collect();
    let sources = [
        Tensor::from_vec(integers.clone(), &[integers.len()]),
        Tensor::from_vec(every_16_bits().into_iter().map(f16::from_bits).collect(), &[1 << 16]),
        Tensor::from_vec(every_16_bits().into_iter().map(bf16::from_bits).collect(), &[1 << 16]),
        Tensor::from_vec(halfway.clone(), &[halfway.len()]),
    ]
    .map(Result::unwrap);
    on_each(|device| {
        for (source, &dtype) in sources
            .iter()
            .flat_map(|it| DType::ALL.iter().filter(|&&it| it != DType::F64).map(move |dtype| (it, dtype)))
        {
            let wanted = Copy::run(Copy::args(source).dtype(dtype))?.out;
            let found = Copy::run(Copy::args(&source.to(device)?).dtype(dtype))?.out.to(Device::Cpu)?;
            let size = dtype.size_in_bytes();
            let bits = found.as_bytes()?.chunks(size).zip(wanted.as_bytes()?.chunks(size));
            for (index, ((ours, theirs), (a, b))) in
                bits.zip(found.to_f64_vec()?.into_iter().zip(wanted.to_f64_vec()?)).enumerate()
            {
                assert!(
                    ours == theirs || (a.is_nan() && b.is_nan()),
                    "element {index} of {source:?} as {dtype} is {a}, not {b}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn maxima_keep_the_bits_of_denormals_infinities_and_nan() {
    let pairs = [
        [1, 2],
        [0x8000_0002, 0x8000_0001],
        [0x7f7f_ffff, 0x7f80_0000],
        [0xff80_0000, 0xff7f_ffff],
        [0x7f80_0000, 0xffc0_0001_u32],
    ];
    on_each(|device| {
        let x = Tensor::from_vec(
            pairs.as_flattened().iter().map(|&bits| f32::from_bits(bits)).collect(),
            &[5, 2],
        )?
        .to(device)?;
        let found = MaxPool1d::run(MaxPool1d::args(&x, 2))?.out.to(Device::Cpu)?.to_vec::<f32>()?;
        assert_eq!(found.into_iter().map(f32::to_bits).collect::<Vec<_>>(), pairs.map(|pair| pair[1]));
        Ok(())
    });
}

#[test]
fn reductions_longer_than_a_software_drivers_loops_are_whole() {
    on_each(|device| {
        let x = Tensor::from_vec(vec![f16::ONE; 1 << 25], &[1, 1 << 25])?.to(device)?;
        assert_eq!(values(&AdaptiveAvgPool1d::run(AdaptiveAvgPool1d::args(&x, 1))?.out)?, [1.0]);
        conforms(
            device,
            "adaptive_pooling_backward grad_output=f32:1x1x300000 input=f32:1x1x2 algorithm=avg_exclude_padding",
        )?;
        // Where these windows lie takes more than 32 bits to work out.
        conforms(device, "adaptive_max_pool1d self=f32:1x200003 output_size=70001")?;
        conforms(
            device,
            "adaptive_pooling_backward grad_output=f32:1x1x70001 input=f32:1x1x200003 algorithm=avg_exclude_padding",
        )
    });
}

#[test]
fn a_tensor_that_no_cut_fits_into_a_binding_or_that_is_beyond_a_buffer_is_refused_with_the_limit()
-> Result<()> {
    let limits = wgpu::Limits {
        max_storage_buffer_binding_size: 1 << 20,
        max_buffer_size: 1 << 22,
        ..Default::default()
    };
    let Some((_, _, device)) = support::own_wgpu_device(limits) else { return Ok(()) };
    let mut x = counting(&[(1 << 18) + 4, 1])?.to(device)?;
    let error = NativeBatchNorm::run(NativeBatchNorm::args(&x, true, 0.1, 1e-5)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(
        error.to_string(),
        format!("native_batch_norm: input spans 1048592 bytes, but the most that {device} binds is 1048576")
    );

    // One binding exactly works, unless its offset has to be rounded down. Then nothing is written.
    let (input, [mut mean, mut variance]) =
        (counting(&[1 << 18, 1])?.to(device)?, [counting(&[1])?.to(device)?, counting(&[1])?.to(device)?]);
    let mut train = |start: usize| {
        let mut out = x.view_mut().slice(0, start..start + (1 << 18), 1)?;
        let args =
            NativeBatchNorm::args(&input, true, 1.0, 1e-5).running_mean(&mut mean).running_var(&mut variance);
        let called =
            NativeBatchNorm::call(args.out(&mut out)).map_err(|error| error.to_string().contains("1048576"));
        values(&mean).map(|mean| (called, mean[0]))
    };
    assert_eq!([train(4)?, train(0)?], [(Err(true), 0.0), (Ok(()), 131_071.5)]);

    let error = polyop::zeros(device, DType::U8, Layout::contiguous(&[(1 << 22) + 1])?).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("4194304"), "{error}");
    Ok(())
}

#[test]
fn f64_is_refused() {
    on_each(|device| {
        let error =
            MaxPool1d::run(MaxPool1d::args(&Tensor::zeros(DType::F64, &[1, 4])?.to(device)?, 2)).unwrap_err();
        assert_eq!(
            (error.kind(), error.to_string()),
            (ErrorKind::Unsupported, format!("max_pool1d: self is f64, which {device} lacks"))
        );
        Ok(())
    });
}
