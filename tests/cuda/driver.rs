//! The code that calls NVIDIA's driver, on a mock of it. A process loads one driver, so each test starts itself again.

use std::{path::Path, process::Command, sync::Once};

use cudarc::driver::{CudaContext, sys};
use polyop::{
    Call, Config, DType, Device, ErrorKind, Handle, Layout, Result, Tensor, Transfer,
    cuda::{Lent, LentMut, Stream},
    ops::MaxPool1d,
};
use polyop_conformance::Case;

const GPU: Device = Device::Cuda(0);

/// Runs `work` in a process that has the mock and `settings`, and gives the mock's lines. In that process it gives `None`.
fn on_mock(settings: &[(&str, &str)], work: impl FnOnce() -> Result<()>) -> Option<String> {
    if std::env::var_os("MOCK_DRIVER").is_some() {
        return work().map(|()| None).unwrap();
    }
    crate::nvrtc()?;
    static BUILD: Once = Once::new();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    BUILD.call_once(|| {
        for (source, library) in [("mock_driver.c", "libcuda.so"), ("mock_cublaslt.c", "libmock_cublaslt.so")]
        {
            let mut compiler = Command::new("cc");
            compiler
                .args(["-shared", "-fPIC", "-D_GNU_SOURCE", &format!("tests/cuda/{source}"), "-o"])
                .arg(folder.join(library));
            assert!(compiler.status().unwrap().success());
        }
    });
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", std::thread::current().name().unwrap()]).envs(settings.iter().copied());
    let output = test.env("MOCK_DRIVER", "1").env("LD_LIBRARY_PATH", folder).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    Some(said)
}

fn pool() -> Result<Tensor> {
    MaxPool1d::run(MaxPool1d::args(&Tensor::zeros(DType::F32, &[1, 8])?.to(GPU)?, 2))?.out.to(Device::Cpu)
}

fn assert_refused(settings: &[(&str, &str)], kind: ErrorKind, words: [&str; 2]) {
    on_mock(settings, || {
        let error = pool().unwrap_err();
        assert!(error.kind() == kind && words.iter().all(|it| error.to_string().contains(it)), "{error}");
        // The CPU goes on working.
        MaxPool1d::run(MaxPool1d::args(&Tensor::zeros(DType::F32, &[1, 8])?, 2)).map(drop)
    });
}

#[test]
fn a_call_runs_in_the_primary_context_and_leaves_the_thread_as_it_was() {
    let said = on_mock(&[], || {
        assert!(
            polyop::devices()
                .iter()
                .any(|it| it.device == GPU && it.description.starts_with("Mock GPU, sm_90, 132"))
        );
        assert_eq!(
            Tensor::from_vec(vec![1, 2, 3], &[3])?.to(GPU)?.to(Device::Cpu)?.to_vec::<i32>()?,
            [1, 2, 3]
        );
        assert_eq!(Stream::new(Device::Cuda(1)).unwrap_err().argument(), "device");
        // SAFETY: the mock takes it for a stream of another context.
        let foreign = unsafe { Stream::from_raw(GPU, std::ptr::without_provenance_mut(0xbad), ()) };
        assert_eq!(foreign.unwrap_err().to_string(), "stream is not in the primary context of cuda:0");
        pool()?;
        let mut context = std::ptr::dangling_mut();
        // SAFETY: the driver is loaded.
        unsafe { sys::cuCtxGetCurrent(&mut context) };
        assert!(context.is_null());
        Ok(())
    });
    assert!(said.is_none_or(|said| said.contains("launch on 0\n")));
}

#[test]
fn cudarcs_slices_are_used_on_cudarcs_stream() {
    let said = on_mock(&[], || {
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        let [x, mut y] = [8, 4].map(|len| stream.alloc_zeros::<f32>(len).unwrap());
        let mut handle = Handle::new();
        handle.set_stream(Stream::from_cudarc(stream.clone())?);
        let (x, mut y) = (Lent::new(&x, &stream)?, LentMut::new(&mut y, &stream)?);
        assert!(x.view(DType::F32, Layout::contiguous(&[1, 9])?).is_err());
        let (x, mut y) = (
            x.view(DType::F32, Layout::contiguous(&[1, 8])?)?,
            y.view_mut(DType::F32, Layout::contiguous(&[1, 4])?)?,
        );
        MaxPool1d::call_with(&handle, &Config::new(), MaxPool1d::args(&x, 2).out(&mut y))?;
        MaxPool1d::call(MaxPool1d::args(&x, 2).out(&mut y))
    });
    let order = "launch on 0x100\n0 waits for 0x100\n0 waits for 0x100\nlaunch on 0\n0x100 waits for 0\n";
    assert!(said.as_ref().is_none_or(|said| said.contains(order)), "{said:?}");
}

#[test]
fn an_old_driver_is_refused() {
    assert_refused(&[("MOCK_VERSION", "11080")], ErrorKind::Unsupported, ["is for CUDA 11.8", "update it"]);
}

#[test]
fn a_driver_without_a_device_is_refused() {
    assert_refused(&[("MOCK_FAILURE", "cuInit")], ErrorKind::Unsupported, ["failed to start", "nvidia-smi"]);
}

#[test]
fn a_missing_nvrtc_is_refused() {
    assert_refused(
        &[("POLYOP_NVRTC", "/nowhere/libnvrtc.so")],
        ErrorKind::Unsupported,
        ["/nowhere", "pip install"],
    );
}

#[test]
fn an_nvrtc_newer_than_the_driver_is_refused() {
    // With no other NVRTC to fall back on.
    let path = crate::nvrtc().map(|nvrtc| nvrtc.path().display().to_string()).unwrap_or_default();
    let settings = [("MOCK_VERSION", "12040"), ("POLYOP_NVRTC", &path)];
    assert_refused(&settings, ErrorKind::Unsupported, ["newer than the driver", "nvidia-cuda-nvrtc-cu12"]);
}

#[test]
fn running_out_of_memory_is_an_error() {
    assert_refused(
        &[("MOCK_FAILURE", "cuMemAllocFromPoolAsync")],
        ErrorKind::OutOfMemory,
        ["32 bytes", "smaller batch"],
    );
}

#[test]
fn a_failed_launch_is_an_error() {
    assert_refused(
        &[("MOCK_FAILURE", "cuLaunchKernel")],
        ErrorKind::Device,
        ["max_pool1d: CUDA failed to launch", "CUDA_LAUNCH_BLOCKING"],
    );
}

#[test]
fn cublaslt_is_told_the_layouts_that_gemm_has() {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libmock_cublaslt.so");
    on_mock(&[("POLYOP_CUBLASLT", library.to_str().unwrap())], || {
        let (registry, mut served) = (polyop::registry(), 0);
        let problem = registry.parse("mm self=f32:3x4 mat2=f32:4x5", GPU)?;
        assert_eq!(registry.make(&problem, &Config::new())?.implementation().index(), 0);
        for seed in 0..400 {
            let case = Case::generate(registry, registry.schema("gemm")?, GPU, seed)?;
            // The mock runs no kernel, so nothing can be staged.
            if !case.problem().to_string().contains("unaligned") {
                served += case
                    .verify(registry, &[Config::new().with_implementation(1)])
                    .unwrap_or_else(|failure| panic!("{failure}"));
            }
        }
        assert!(served > 30, "{served}");
        Ok(())
    });
}

#[test]
fn a_missing_cublaslt_is_an_error_only_if_it_is_demanded() {
    on_mock(&[("POLYOP_CUBLASLT", "/nowhere")], || {
        let problem = polyop::registry().parse("mm self=f32:3x4 mat2=f32:4x5", GPU)?;
        let error = polyop::registry().make(&problem, &Config::new().with_implementation(1)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains("pip install nvidia-cublas")
        );
        polyop::registry().make(&problem, &Config::new()).map(drop)
    });
}
