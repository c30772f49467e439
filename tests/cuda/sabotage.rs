//! Conformance on the emulator notices the faults that kernels and launches usually have.

use polyop::{Config, registry};
use polyop_conformance::Case;
use polyop_emulator::{Emulator, Model, Tamper};

const TRAINING: &str =
    "native_batch_norm input=f32:4x3x32x32 weight=f32:3 bias=f32:3 training=true momentum=0.1 eps=1e-5";
const TRANSPOSITION: &str = "copy input=f32:40x50:1,40 out=f32:40x50";

/// What conformance says of a problem that it passes on a sound device.
#[track_caller]
fn assert_caught(model: Model, line: &str, complaint: &str) {
    let verify = |model| {
        let problem = registry().parse(line, Emulator::attach(model).1).unwrap();
        (0..20).try_for_each(|seed| {
            Case::new(&problem, seed).unwrap().verify(registry(), &[Config::new()]).map(drop)
        })
    };
    verify(Model::new(2)).unwrap();
    let failure = verify(model).expect_err("the fault went unnoticed").to_string();
    assert!(failure.contains(complaint), "{failure}");
}

fn edited(file: &'static str, old: &'static str, new: &'static str) -> Model {
    Model { edit: Some([file, old, new]), ..Model::new(2) }
}

fn tampered(tamper: Tamper) -> Model {
    Model { tamper, ..Model::new(2) }
}

#[test]
fn a_removed_barrier_fails() {
    assert_caught(edited("include/teams.cuh", "__syncthreads();", ""), TRAINING, "are wrong");
    assert_caught(edited("copy/transposed.cu", "__syncthreads();", ""), TRANSPOSITION, "are wrong");
}

#[test]
fn a_barrier_that_some_threads_miss_fails() {
    let model = edited("copy/transposed.cu", "__syncthreads();", "if (threadIdx.x < 128) __syncthreads();");
    assert_caught(model, TRANSPOSITION, "miss a barrier");
}

#[test]
fn a_wrong_grid_size_fails() {
    assert_caught(tampered(|_, grid, _| grid.blocks = (grid.blocks - 1).max(1)), TRAINING, "are wrong");
    assert_caught(tampered(|_, grid, _| grid.blocks = 0), TRAINING, "no grid has 0 blocks");
}

#[test]
fn a_swapped_argument_fails() {
    let weight_for_bias: Tamper = |name, _, arguments| {
        arguments.as_chunks_mut::<8>().0.swap(0, usize::from(name.starts_with("batch_statistics")));
    };
    assert_caught(tampered(weight_for_bias), TRAINING, "are wrong");
    assert_caught(tampered(|_, _, arguments| arguments.truncate(8)), TRAINING, "the parameters take");
}

#[test]
fn a_misaligned_vector_access_fails() {
    let model = edited("include/vector.cuh", "if constexpr (V::VECTOR_ACCESS)", "if constexpr (true)");
    assert_caught(model, TRAINING, "misaligned");
}

#[test]
fn an_index_beyond_shared_memory_fails() {
    assert_caught(
        edited("include/teams.cuh", "[WORDS][V::THREADS]", "[WORDS][V::THREADS / 2]"),
        TRAINING,
        "outside its array",
    );
}

#[test]
fn too_little_dynamic_shared_memory_fails() {
    let model = tampered(|_, grid, _| grid.shared_bytes /= 2);
    assert_caught(model, "softmax input=f32:2x2048 axis=1", "beyond its dynamic shared memory");
}

#[test]
fn a_missing_or_short_wait_for_asynchronous_copies_fails() {
    let (file, line) = ("products/pipelined_gemm.cu", "linear input=bf16:64x448 weight=bf16:64x448");
    assert_caught(
        edited(file, "cp_async_wait<Shape::STAGES - 2>", "cp_async_wait<Shape::STAGES - 1>"),
        line,
        "are wrong",
    );
    // The next copy then overwrites a stage that another warp has yet to read.
    assert_caught(edited(file, "2>();\n        __syncthreads();", "2>();"), line, "are wrong");
}
