//! An emulator shares its author's misreadings of the manual, so its layouts are compared with NVIDIA's own.

use std::process::Command;

use crate::toolkit;

#[test]
#[ignore = "needs the headers of CUTLASS and of CUDA"]
fn the_emulators_fragments_lie_as_cutes_do() {
    let (folder, packages) = (tempfile::tempdir().unwrap(), toolkit().ancestors().nth(2).unwrap());
    let program = folder.path().join("cute");
    let mut compiler = Command::new("c++");
    compiler
        .args(["-std=c++17", "-w", "tests/nvrtc/cute.cpp", "-Ibackends/cuda/emulator/src", "-o"])
        .arg(&program);
    for headers in [
        packages.join("cutlass_library/source/include"),
        toolkit().join("include"),
        toolkit().join("include/cccl"),
    ] {
        compiler.arg("-I").arg(headers);
    }
    let compiled = compiler.output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    // Each of 32 lanes has 16 elements in two of the MMAs and 10 in the third, and 8 in each `ldmatrix`.
    let printed = Command::new(program).output().unwrap().stdout;
    assert_eq!(String::from_utf8_lossy(&printed), format!("{} cells\n", 32 * (2 * 16 + 10 + 2 * 8)));
}
