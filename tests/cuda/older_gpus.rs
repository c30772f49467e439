//! The kernels as GPUs without tensor cores get them.

use std::process::Command;

use polyop::{Config, registry};
use polyop_conformance::Case;
use polyop_cuda::seam;
use polyop_emulator::{Emulator, Model};

#[test]
fn no_tensor_core_instruction_is_used_before_sm_75() {
    // NVRTC 13 knows no such GPU, so the host's preprocessor shows what one would be given.
    let has_mma = |architecture: u32| {
        let mut preprocessor = Command::new("cc");
        preprocessor.args([
            "-E",
            "-x",
            "c++",
            "-I",
            "backends/cuda/src/kernels",
            "backends/cuda/src/kernels/products/tiled_gemm.cu",
        ]);
        let output = preprocessor.arg(format!("-D__CUDA_ARCH__={architecture}0")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).contains("mma.sync")
    };
    assert_eq!([50, 61, 70, 75, 80].map(has_mma), [false, false, false, true, true]);
}

#[test]
fn products_and_attention_are_right_without_tensor_cores() {
    let without_f16 = "#define HAS_F16_MMA\n#define HAS_BF16_MMA";
    let machine = seam::machine(70, 2, 96 << 10);
    let model = Model { machine, edit: Some(["include/intrinsics.cuh", without_f16, ""]), ..Model::new(2) };
    let device = Emulator::attach(model).1;
    for line in [
        "mm self=f16:130x70 mat2=f16:70x66",
        "mm self=bf16:128x64 mat2=bf16:64x64",
        "scaled_dot_product_attention query=f16:40x64 key=f16:40x64 value=f16:40x64",
    ] {
        let case = Case::new(&registry().parse(line, device).unwrap(), 0).unwrap();
        assert_eq!(
            case.verify(registry(), &[Config::new()]).unwrap_or_else(|failure| panic!("{failure}")),
            1
        );
    }
}
