//! Order, sharing and failure.

use polyop::{
    Call, Config, DType, Device, DeviceType, ErrorKind, Handle, Layout, Result, Tensor, Transfer,
    ops::{Copy, MaxPool1d},
    registry,
    wgpu::{Recorder, attach, buffer_of, flush, tensor_over},
};
use wgpu::BufferUsages;

use crate::{counting, on_each, support, values};

fn pooled(x: &Tensor) -> Result<Tensor> {
    Ok(MaxPool1d::run(MaxPool1d::args(x, 2))?.out)
}

fn buffer(device: &wgpu::Device, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false })
}

#[test]
fn software_adapters_are_marked_and_come_last() {
    let Some(adapters) = support::or_skip(registry().devices(DeviceType::Wgpu)) else { return };
    assert!(adapters.is_sorted_by_key(|it| it.description.contains(", software")));
    assert!(
        adapters
            .iter()
            .all(|it| it.description.contains(", software") || !it.description.contains("llvmpipe"))
    );
}

#[test]
fn calls_and_uploads_keep_their_order_across_batches_and_threads() {
    on_each(|device| {
        let run = |thread: usize| {
            let mut x = counting(&[1, 2])?.to(device)?;
            let mut results = Vec::new();
            for round in 0..300 {
                if round % 100 == 0 {
                    Tensor::from_vec(vec![(thread + round) as f32; 2], &[1, 2])?.copy_to(&mut x)?;
                }
                results.push(pooled(&x)?);
            }
            results.iter().zip(0..).try_for_each(|(result, round)| {
                values(result).map(|found| assert_eq!(found, [(thread + round / 100 * 100) as f64]))
            })
        };
        std::thread::scope(|scope| {
            [0, 1, 2]
                .map(|thread| scope.spawn(move || run(thread)))
                .into_iter()
                .try_for_each(|it| it.join().unwrap())
        })
    });
}

#[test]
fn calls_wait_in_their_batch_until_it_is_flushed() -> Result<()> {
    let Some((device, queue, ours)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
    assert_eq!(attach(&device, &queue)?, ours);
    let (y, theirs) = (
        pooled(&counting(&[1, 8])?.to(ours)?)?,
        [(); 2].map(|()| buffer(&device, BufferUsages::STORAGE | BufferUsages::COPY_DST)),
    );
    for copy in &theirs {
        let mut encoder = device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer_of(&y)?.0, 0, copy, 0, 16);
        queue.submit([encoder.finish()]);
        flush(ours)?;
    }
    let read = |buffer| values(&tensor_over(ours, buffer, DType::F32, Layout::contiguous(&[4])?)?);
    assert_eq!([read(&theirs[0])?, read(&theirs[1])?], [[0.0; 4], [1.0, 3.0, 5.0, 7.0]]);
    Ok(())
}

#[test]
fn recorded_calls_run_only_when_their_encoder_is_submitted() -> Result<()> {
    let Some((device, queue, ours)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
    let (recorder, mut handle) = (Recorder::new(ours)?, Handle::new());
    handle.set_stream(recorder.clone());
    // Staged through the workspace, and more than one buffer of arguments holds.
    let x = Copy::run(Copy::args(&counting(&[100, 1, 4])?.to(ours)?))?.out.flip(2)?;
    let pool = |row| {
        Ok(MaxPool1d::run_with(&handle, &Config::new(), MaxPool1d::args(&x.view().select(0, row)?, 2))?.out)
    };
    let results = (0..100).map(pool).collect::<Result<Vec<_>>>()?;
    assert_eq!(values(&results[99])?, [0.0; 2]);
    assert_eq!(x.copy_to_with(&handle, &mut counting(x.shape())?).unwrap_err().argument(), "the handle");

    let mut encoder = device.create_command_encoder(&Default::default());
    recorder.encode(&mut encoder)?;
    queue.submit([encoder.finish()]);
    for (result, row) in results.iter().zip(0..) {
        assert_eq!(values(result)?, [4 * row + 3, 4 * row + 1].map(f64::from));
    }
    Ok(())
}

#[test]
fn a_buffer_needs_only_the_usage_storage() -> Result<()> {
    let Some((device, _, ours)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
    let over =
        |usage, len| tensor_over(ours, &buffer(&device, usage), DType::F32, Layout::contiguous(&[len])?);
    let mut x = over(BufferUsages::STORAGE, 4)?;
    counting(&[4])?.copy_to(&mut x)?;
    assert_eq!(values(&x)?, [0.0, 1.0, 2.0, 3.0]);
    assert_eq!(over(BufferUsages::VERTEX, 4).unwrap_err().to_string(), "buffer lacks the usage STORAGE");
    assert_eq!(over(BufferUsages::STORAGE, 5).unwrap_err().argument(), "memory");
    Ok(())
}

#[test]
fn tensors_move_between_devices_but_a_call_takes_only_one() -> Result<()> {
    let Some((_, _, other)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
    let emulator = cfg!(all(feature = "cuda", target_os = "linux"))
        .then(|| polyop_emulator::Emulator::attach(polyop_emulator::Model::new(1)).1);
    on_each(|device| {
        let x = counting(&[1, 4])?.to(device)?.flip(1)?;
        for other in emulator.into_iter().chain([other]) {
            assert_eq!(values(&x.to(other)?.to(device)?)?, [3.0, 2.0, 1.0, 0.0]);
            let error =
                MaxPool1d::call(MaxPool1d::args(&x, 2).out(&mut counting(&[1, 2])?.to(other)?)).unwrap_err();
            assert_eq!(error.to_string(), format!("max_pool1d: out is on {other}, but self is on {device}"));
        }
        Ok(())
    });
    Ok(())
}

#[test]
fn a_validation_error_is_an_error_and_the_device_goes_on() -> Result<()> {
    let (Some((device, _, ours)), Some((another, ..))) =
        (support::own_wgpu_device(Default::default()), support::own_wgpu_device(Default::default()))
    else {
        return Ok(());
    };
    let (destroyed, foreign) =
        (buffer(&device, BufferUsages::STORAGE), buffer(&another, BufferUsages::STORAGE));
    destroyed.destroy();
    for buffer in [destroyed, foreign] {
        let error =
            pooled(&tensor_over(ours, &buffer, DType::F32, Layout::contiguous(&[1, 4])?)?).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Device && error.to_string().contains("failed to bind the tensors"),
            "{error}"
        );
    }
    assert_eq!(values(&pooled(&counting(&[1, 2])?.to(ours)?)?)?, [1.0]);
    Ok(())
}

#[test]
fn running_out_of_memory_is_an_error_and_the_device_goes_on() {
    on_each(|device| {
        let error = polyop::zeros(device, DType::F32, Layout::contiguous(&[1 << 44])?).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        values(&counting(&[1])?.to(device)?).map(|found| assert_eq!(found, [0.0]))
    });
}

#[test]
fn work_that_is_lost_never_gives_stale_results() -> Result<()> {
    let losses: [fn(&wgpu::Device, &Tensor); 2] =
        [|device, _| device.destroy(), |_, x| buffer_of(x).unwrap().0.destroy()];
    for lose in losses {
        let Some((device, _, ours)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
        let x = counting(&[1, 4])?.to(ours)?;
        let y = pooled(&x)?;
        lose(&device, &x);
        for error in [
            y.to(Device::Cpu).unwrap_err(),
            y.to(Device::Cpu).unwrap_err(),
            polyop::synchronize(ours).unwrap_err(),
            pooled(&y).unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::Device, "{error}");
        }
    }
    Ok(())
}

#[test]
fn a_lost_device_is_an_error_at_once() -> Result<()> {
    type Use = fn(&Tensor, &mut Tensor) -> Result<()>;
    let uses: [Use; 7] = [
        |x, y| Copy::call(Copy::args(x).out(y)),
        |x, _| MaxPool1d::make(MaxPool1d::args(x, 4)).map(drop),
        |x, _| polyop::zeros(x.device(), x.dtype(), *x.layout()).map(drop),
        |x, y| x.copy_to(y),
        |x, y| counting(x.shape())?.copy_to(y),
        |x, _| flush(x.device()),
        |x, _| polyop::synchronize(x.device()),
    ];
    // Each is the first to meet the loss, on a device of its own.
    for (index, use_device) in uses.into_iter().enumerate() {
        let Some((device, _, ours)) = support::own_wgpu_device(Default::default()) else { return Ok(()) };
        let x = counting(&[1, 4])?.to(ours)?;
        let mut y = counting(&[1, 4])?.to(ours)?;
        use_device(&x, &mut y)?;
        device.destroy();
        let error = use_device(&x, &mut y).expect_err(&format!("use {index} went unnoticed"));
        assert!(error.kind() == ErrorKind::Device && error.to_string().contains("is lost"), "{error}");
    }
    Ok(())
}

/// Runs the current test again, in a process that has `scarce_vulkan.c` in front of the loader that this one has started.
#[cfg(target_os = "linux")]
fn run_again_with_scarce_memory() {
    use std::process::Command;

    let folder = tempfile::tempdir().unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "tests/wgpu/scarce_vulkan.c", "-ldl", "-o"]);
    assert!(compiler.arg(folder.path().join("libvulkan.so.1")).status().unwrap().success());

    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps.split_whitespace().find(|word| word.contains("/libvulkan.so")).unwrap();
    let libraries =
        format!("{}:{}", folder.path().display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", std::thread::current().name().unwrap()]);
    let output = test.env("REAL_VULKAN", loader).env("LD_LIBRARY_PATH", libraries).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_copy_that_runs_out_of_staging_memory_is_an_error_and_the_device_goes_on() -> Result<()> {
    let Some(adapters) = support::or_skip(registry().devices(DeviceType::Wgpu)) else { return Ok(()) };
    if std::env::var_os("REAL_VULKAN").is_none() {
        run_again_with_scarce_memory();
        return Ok(());
    }
    let device = adapters[0].device;
    let small = counting(&[1, 2])?.to(device)?;
    let mut on_host = Tensor::zeros(DType::U8, &[320 << 20])?;
    let mut on_device = polyop::zeros(device, DType::U8, *on_host.layout())?;
    assert_eq!(on_host.copy_to(&mut on_device).map_err(|error| error.kind()), Err(ErrorKind::OutOfMemory));
    assert_eq!(on_device.copy_to(&mut on_host).map_err(|error| error.kind()), Err(ErrorKind::OutOfMemory));
    assert_eq!(values(&pooled(&small)?)?, [1.0]);
    Ok(())
}

#[test]
fn the_functions_that_a_page_awaits_work_natively_too() -> polyop::Result<()> {
    pollster::block_on(async {
        let Some(device) = crate::support::or_skip(polyop::wgpu::open().await) else { return Ok(()) };
        let on_gpu = Tensor::from_vec(Vec::from_iter(0..24_u8), &[2, 3, 4])?.to(device)?;
        polyop::wgpu::synchronize(device).await?;
        let whole = on_gpu.view();
        let empty = whole.slice(1, 0..0, 1)?;
        for view in [whole, whole.permute(&[2, 0, 1])?, whole.slice(2, 1..4, 2)?.flip(0)?, empty] {
            let (found, wanted) = (polyop::wgpu::download(&view).await?, view.to(Device::Cpu)?);
            assert_eq!((found.spec(), found.to_vec::<u8>()?), (wanted.spec(), wanted.to_vec()?));
        }
        Ok(())
    })
}
