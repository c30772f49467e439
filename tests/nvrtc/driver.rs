//! The code that calls NVIDIA's driver, on a mock of it. A process loads one driver, so each test starts itself again.

use std::{
    ffi::CString,
    path::Path,
    process::Command,
    sync::{Arc, Once},
};

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, sys};
use polyop::{
    Call, Config, DType, Device, ErrorKind, Graph, GraphArgs, Handle, Layout, Result, Tensor, TensorSpec,
    Transfer,
    cuda::{Lent, LentMut, Stream},
    ops::{MaxPool1d, Softmax},
};
use polyop_conformance::Case;
use polyop_cuda::seam::{Nvrtc, Source};

const GPU: Device = Device::Cuda(0);

/// Each mock's source, and the library that is built from it.
const MOCKS: [(&str, &str); 3] = [
    ("mock_driver.c", "libcuda.so"),
    ("mock_cublaslt.c", "libmock_cublaslt.so"),
    ("mock_nvrtc.c", "libmock_nvrtc.so"),
];

/// Runs `work` in a process that has the mock and `settings`, and gives the mock's lines. In that process it gives `None`.
fn on_mock(settings: &[(&str, &str)], work: impl FnOnce() -> Result<()>) -> Option<String> {
    if std::env::var_os("MOCK_DRIVER").is_some() {
        return work().map(|()| None).unwrap();
    }
    static BUILD: Once = Once::new();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    BUILD.call_once(|| {
        for (source, library) in MOCKS {
            let mut compiler = Command::new("cc");
            compiler
                .args(["-shared", "-fPIC", "-D_GNU_SOURCE", &format!("tests/nvrtc/{source}"), "-o"])
                .arg(folder.join(library));
            assert!(compiler.status().unwrap().success());
        }
    });
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--ignored", "--exact", std::thread::current().name().unwrap()])
        .envs(settings.iter().copied());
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
#[ignore = "needs NVRTC"]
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
#[ignore = "needs NVRTC"]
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

/// The mock's lines after a call on the default stream uses a slice of the stream 0x100, which is lent on 0x101. The loan
/// is leaked, and the slice is then dropped.
fn after_a_forgotten_loan(call_and_forget: fn(&mut CudaSlice<f32>, &Arc<CudaStream>) -> Result<()>) {
    let said = on_mock(&[], || {
        let context = CudaContext::new(0).unwrap();
        let (allocating, lending) = (context.new_stream().unwrap(), context.new_stream().unwrap());
        call_and_forget(&mut allocating.alloc_zeros(8).unwrap(), &lending)
    });
    let Some(said) = said else { return };
    let mut after_launch = said.lines().skip_while(|&line| line != "launch on 0");
    for wanted in ["0x101 waits for 0", "0x100 waits for 0x101", "free on 0x100"] {
        assert!(after_launch.any(|line| line == wanted), "`{wanted}` is missing or out of order in\n{said}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_slice_is_freed_behind_the_kernel_that_writes_it_though_its_loan_is_forgotten() {
    after_a_forgotten_loan(|slice, stream| {
        let mut loan = LentMut::new(slice, stream)?;
        let x = polyop::zeros(GPU, DType::F32, Layout::contiguous(&[1, 16])?)?;
        let mut y = loan.view_mut(DType::F32, Layout::contiguous(&[1, 8])?)?;
        MaxPool1d::call(MaxPool1d::args(&x, 2).out(&mut y))?;
        std::mem::forget(loan);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_slice_is_freed_behind_the_kernel_that_reads_it_though_its_loan_is_forgotten() {
    after_a_forgotten_loan(|slice, stream| {
        let loan = Lent::new(slice, stream)?;
        MaxPool1d::run(MaxPool1d::args(&loan.view(DType::F32, Layout::contiguous(&[1, 8])?)?, 2))?;
        std::mem::forget(loan);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_forked_child_leaves_the_driver_alone_when_it_drops_a_tensor() {
    let said = on_mock(&[], || {
        let x = polyop::zeros(GPU, DType::F32, Layout::contiguous(&[8])?)?;
        let mut status = -1;
        // SAFETY: the child only drops the tensor and exits.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                drop(x);
                libc::_exit(0);
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
        Ok(())
    });
    // Only the parent frees it.
    assert!(said.as_ref().is_none_or(|said| said.matches("free on").count() == 1), "{said:?}");
}

/// The mock's lines that start with `prefix`, without it.
fn lines_with<'a>(said: &'a str, prefix: &str) -> Vec<&'a str> {
    said.lines().filter_map(|line| line.strip_prefix(prefix)).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn the_pool_keeps_freed_memory_however_much_is_in_use() {
    let said = on_mock(&[("MOCK_POOL", "1")], || {
        // Uninitialized, so that the mock never touches the memory.
        let allocate = |bytes| {
            let spec = TensorSpec::new(DType::U8, Layout::contiguous(&[bytes])?).with_device(GPU);
            polyop::registry().allocate_for_writing(&Handle::new(), &spec)
        };
        let _weights = allocate(1536 << 20)?;
        drop(allocate(100)?);
        allocate(256 << 20).map(drop)
    });
    let Some(said) = said else { return };
    let thresholds = ["1024 MiB", "2560 MiB", "2816 MiB", "2560 MiB", "1024 MiB"];
    assert_eq!(lines_with(&said, "release threshold "), thresholds);
}

/// Checks that `share` opens the pool to the one device that can reach it, once.
fn assert_opens_the_pool(share: fn(&Tensor) -> Result<()>) {
    let said = on_mock(&[("MOCK_POOL", "1"), ("MOCK_DEVICES", "3")], || {
        let x = polyop::zeros(GPU, DType::F32, Layout::contiguous(&[8])?)?;
        share(&x).and_then(|()| share(&x))
    });
    assert!(said.as_ref().is_none_or(|said| lines_with(said, "access for ") == ["device 1"]), "{said:?}");
}

#[test]
#[ignore = "needs NVRTC"]
fn peer_gpus_can_reach_memory_that_is_handed_over() {
    assert_opens_the_pool(|x| Stream::default_on(GPU)?.hand_over(x));
}

#[test]
#[ignore = "needs NVRTC"]
fn peer_gpus_can_reach_memory_that_is_shared_with_any_stream() {
    assert_opens_the_pool(polyop::cuda::share_with_any_stream);
}

#[test]
#[ignore = "needs NVRTC"]
fn an_nvrtc_that_is_loaded_already_finds_its_builtins() {
    // The process with the mock must not search for it, which would load the builtins.
    let search = |_| crate::nvrtc().path().display().to_string();
    let path = std::env::var("NVRTC_TO_LOAD").unwrap_or_else(search);
    on_mock(&[("NVRTC_TO_LOAD", &path)], || {
        // As PyTorch does. From then on the loader finds the library by its bare name, but nothing else in its folder.
        let path = CString::new(path.as_str()).unwrap();
        // SAFETY: it is NVIDIA's library.
        assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
        polyop::devices();
        assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains("libnvrtc-builtins"));
        pool().map(drop)
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn the_spill_tests_compiler_avoids_nvrtcs_cache() {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libmock_nvrtc.so");
    on_mock(&[("POLYOP_NVRTC", library.to_str().unwrap())], || {
        let source = [Source::of(&crate::variants()[0])];
        assert_eq!(Nvrtc::find(13)?.compile(&source, 90)?.log, "");
        assert!(crate::nvrtc().compile(&source, 90)?.log.contains("Compiling entry function"));
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_gpu_that_is_too_old_for_the_newest_nvrtc_gets_an_older_one() {
    // The mock stands in for CUDA 12's, in a toolkit that is searched after the real one.
    let toolkit = tempfile::tempdir().unwrap();
    let libraries = toolkit.path().join("lib");
    std::fs::create_dir(&libraries).unwrap();
    let mock = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libmock_nvrtc.so");
    std::os::unix::fs::symlink(mock, libraries.join("libnvrtc.so.12")).unwrap();
    on_mock(&[("MOCK_MAJOR", "6"), ("CUDA_PATH", toolkit.path().to_str().unwrap())], || {
        let description = &polyop::registry().devices(GPU.device_type())?[0].description;
        assert!(description.contains("sm_60") && description.contains("NVRTC 12."), "{description}");
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn an_old_driver_is_refused() {
    assert_refused(&[("MOCK_VERSION", "11080")], ErrorKind::Unsupported, ["is for CUDA 11.8", "update it"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_driver_without_a_device_is_refused() {
    assert_refused(&[("MOCK_FAILURE", "cuInit")], ErrorKind::Unsupported, ["failed to start", "nvidia-smi"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_missing_nvrtc_is_refused() {
    assert_refused(
        &[("POLYOP_NVRTC", "/nowhere/libnvrtc.so")],
        ErrorKind::Unsupported,
        ["/nowhere", "pip install"],
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn an_nvrtc_newer_than_the_driver_is_refused() {
    // With no other NVRTC to fall back on.
    let path = crate::nvrtc().path().display().to_string();
    let settings = [("MOCK_VERSION", "12040"), ("POLYOP_NVRTC", &path)];
    assert_refused(&settings, ErrorKind::Unsupported, ["newer than the driver", "nvidia-cuda-nvrtc-cu12"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn running_out_of_memory_is_an_error() {
    assert_refused(
        &[("MOCK_FAILURE", "cuMemAllocFromPoolAsync")],
        ErrorKind::OutOfMemory,
        ["32 bytes", "smaller batch"],
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn a_failed_launch_is_an_error() {
    assert_refused(
        &[("MOCK_FAILURE", "cuLaunchKernel")],
        ErrorKind::Device,
        ["max_pool1d: CUDA failed to launch", "CUDA_LAUNCH_BLOCKING"],
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn cublaslt_is_told_the_layouts_that_gemm_has() {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libmock_cublaslt.so");
    on_mock(&[("POLYOP_CUBLASLT", library.to_str().unwrap())], || {
        let (registry, mut served) = (polyop::registry(), 0);
        let problem = registry.parse("mm self=f32:3x4 mat2=f32:4x5", GPU)?;
        assert_eq!(registry.make(&problem, &Config::new())?.implementation().index(), 0);
        for seed in 0..800 {
            let case = Case::generate(registry, registry.schema("gemm")?, GPU, seed)?;
            // The mock runs no kernel, so nothing can be staged or widened.
            let dtype_of = |name| case.problem().argument(name).map(|it| it.operands()[0].dtype());
            if !case.problem().to_string().contains("unaligned") && dtype_of("a")? == dtype_of("b")? {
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
#[ignore = "needs NVRTC"]
fn a_cublaslt_newer_than_the_driver_is_refused() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let [nvrtc, cublaslt] = ["libmock_nvrtc.so", "libmock_cublaslt.so"].map(|name| folder.join(name));
    let settings = [
        ("MOCK_VERSION", "12040"),
        ("POLYOP_NVRTC", nvrtc.to_str().unwrap()),
        ("POLYOP_CUBLASLT", cublaslt.to_str().unwrap()),
    ];
    on_mock(&settings, || {
        let problem = polyop::registry().parse("mm self=f32:3x4 mat2=f32:4x5", GPU)?;
        let error = polyop::registry().make(&problem, &Config::new().with_implementation(1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        let words = ["cuBLASLt 13.0", "newer than the driver", "pip install nvidia-cublas-cu12"];
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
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

#[test]
#[ignore = "needs NVRTC"]
fn long_softmax_rows_are_launched_with_their_own_block_size_and_shared_memory() {
    let said = on_mock(&[], || {
        Softmax::run(Softmax::args(&Tensor::zeros(DType::F32, &[200, 16_384])?.to(GPU)?)).map(drop)
    });
    for wanted in ["up to 211 KiB of shared memory", "512 threads with 65536 bytes of shared memory"] {
        assert!(said.as_ref().is_none_or(|said| said.contains(wanted)), "{said:?}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_graph_is_instantiated_once_and_its_lender_waits_for_it() {
    let said = on_mock(&[], || {
        let (graph, layout) = (Graph::new(GPU), Layout::contiguous(&[1, 16])?);
        let pool = |x, _| Ok(graph.add(MaxPool1d::args(x, 2))?.out);
        graph.output((0..4).try_fold(graph.input(DType::F32, layout), pool)?)?;
        let (instance, mut y) = (graph.make()?, Tensor::zeros(DType::F32, &[1, 1])?.to(GPU)?);
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        let slices = [(); 2].map(|()| stream.alloc_zeros::<f32>(16).unwrap());
        for slice in &slices {
            let x = Lent::new(slice, &stream)?;
            instance.call(GraphArgs::new(&[x.view(DType::F32, layout)?]).outputs(&mut [y.view_mut()]))?;
        }
        Ok(())
    });
    let Some(said) = said else { return };
    for start in ["instantiate 4 nodes", "update node 1"] {
        assert!(said.contains(&format!("{start}\nlaunch a graph on 0\n0x100 waits for 0\n")), "{said}");
    }
    assert!(said.contains("destroy a graph") && !said.contains("launch on"), "{said}");
}
