//! Generated cases for every operator in the registry.

use std::sync::Arc;

use polyop::{
    Device, Handle, Threads,
    dynamic::{Problem, Schema},
    isa_levels, registry,
};
use polyop_conformance::{Case, configs};
use polyop_emulator::Model;

use crate::{conform, devices, everywhere, support::emulated};

/// Lines of the benchmarks' workloads: the products, or the others.
fn workloads(products: bool) -> impl Iterator<Item = &'static str> {
    let files = [include_str!("../../benches/workloads.txt"), include_str!("../../benches/others.txt")];
    let is_product = |line: &str| {
        ["linear", "conv", "bmm", "lstm", "gru", "scaled"].iter().any(|name| line.starts_with(name))
    };
    files
        .into_iter()
        .flat_map(str::lines)
        .filter(move |line| !line.starts_with('#') && is_product(line) == products)
}

/// A core without a public name is reached only through fronts. These reach all of each such core, and so count as cores.
const STAND_FOR_CORES: [&str; 23] = [
    "paged_attention_prefill",
    "quantized_linear",
    "grouped_linear",
    "quantized_embedding",
    "qlinear_conv",
    "qlinear_matmul",
    "scaled_dot_product_attention",
    "paged_attention",
    "attention_backward",
    "rnn",
    "rnn_backward",
    "batch_norm_backward_elemt",
    "where",
    "pow",
    "reduce",
    "max",
    "var_mean",
    "cumsum",
    "topk",
    "gather",
    "index_put",
    "upsample_bicubic2d",
    "upsample_bicubic2d_backward",
];

fn generated(device: Device, cores: bool, seeds: u64) -> impl Iterator<Item = Case> {
    let has_kernel = |schema: &Schema| schema.core() == schema || STAND_FOR_CORES.contains(&schema.name());
    // Compiling each kernel's variants takes most of the time, so `cargo xtask test` leaves the later seeds to `--all`.
    let seeds = if crate::support::is_quick() { seeds.div_ceil(8) } else { seeds };
    let schemas = registry().schemas().into_iter().filter(move |&schema| has_kernel(schema) == cores);
    schemas.flat_map(move |schema| {
        (0..seeds).map(move |seed| Case::generate(registry(), schema, device, seed).unwrap())
    })
}

/// Every device gets the same cases, or as many of the first ones as its speed allows.
fn verify(device: Device, cores: bool, seeds: u64) {
    for case in generated(device, cores, seeds) {
        let configs = configs(registry(), case.problem().schema(), device, isa_levels().unwrap());
        assert!(case.verify(registry(), &configs).unwrap_or_else(|failure| panic!("{failure}")) > 0);
    }
}

#[test]
fn every_core_has_a_kernel_on_every_back_end() {
    for schema in registry().schemas() {
        for device in devices() {
            let all = registry().implementations(schema, device.device_type());
            assert!(all.iter().any(|it| it.index() == 0), "{} on {device}", schema.name());
        }
    }
}

#[test]
fn every_core_matches_its_reference() {
    devices().iter().for_each(|&device| verify(device, true, if device == Device::Cpu { 500 } else { 60 }));
}

#[test]
fn every_front_matches_its_reference() {
    devices().iter().for_each(|&device| verify(device, false, if device == Device::Cpu { 60 } else { 12 }));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn every_core_matches_its_reference_on_a_gpu_so_small_that_threads_loop() {
    emulated(Model::new(1)).into_iter().for_each(|device| verify(device, true, 20));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn every_core_matches_its_reference_with_64_bit_indices() {
    let mut model = Model::new(8);
    model.machine.first_wide_index = 0;
    emulated(model).into_iter().for_each(|device| verify(device, true, 14));
}

#[test]
#[cfg(feature = "wgpu")]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn every_core_matches_its_reference_without_f16_or_subgroups_and_with_webgpus_default_limits() {
    crate::support::own_wgpu_device(Default::default())
        .into_iter()
        .for_each(|(.., device)| verify(device, true, 20));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn outputs_too_large_for_the_cpus_caches_match_the_reference() {
    let conforms = |line: &str, seeds| {
        conform(everywhere(line).into_iter().filter(|it| it.0.device() == Device::Cpu), seeds)
    };
    conforms("native_batch_norm input=f32:3x5x450001 training=true momentum=0.1 eps=1e-5", 1);
    for layout in ["", ":channels_last"] {
        let tensors = format!("grad_output=f32:1x35x200x250{layout} input=f32:1x35x400x500{layout}");
        conforms(&format!("pooling_backward {tensors} algorithm=max kernel=3 strides=2 padding_begin=1"), 1);
        conforms(&format!("pooling_backward {tensors} algorithm=avg_include_padding kernel=2 strides=2"), 1);
    }
    conforms("native_batch_norm input=bf16:130003x67:in_place training=true momentum=0.1 eps=1e-5", 1);
    conforms(
        "avg_pool2d_backward grad_output=f32:1x9x400x500 self=f32:1x9x801x1001 kernel_size=2 stride=2 padding=0 ceil_mode=false count_include_pad=true",
        1,
    );
}

#[test]
fn values_with_biased_rounding_errors_are_summed_accurately() {
    let line = "native_batch_norm input=f16:257x813 training=true momentum=1 eps=0.5";
    for (problem, config) in everywhere(line) {
        Case::new(&problem, 48386)
            .unwrap()
            .verify(registry(), &[config])
            .unwrap_or_else(|failure| panic!("{failure}"));
    }
}

#[test]
fn problems_read_back_as_they_are_written() {
    for case in generated(Device::Cpu, true, 200).chain(generated(Device::Cpu, false, 20)) {
        let line = case.problem().to_string();
        let reread = registry().parse(&format!("{line} # a comment"), Device::Cpu).unwrap();
        let plan = registry().make(&reread, &polyop::Config::new()).unwrap();
        assert_eq!(plan.problem().to_string(), line);
        // The call is refused unless the tensors pose the same problem.
        let mut tensors = case.tensors(registry()).unwrap();
        tensors
            .with_values(registry(), |values| registry().call_plan(&plan, &Handle::new(), values))
            .unwrap();
    }
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn results_have_the_same_bits_on_1_2_3_and_8_threads() {
    let handles = [1, 2, 3, 8].map(|threads| {
        let mut handle = Handle::new();
        handle.set_stream(Threads::new(Arc::new(
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap(),
        )));
        handle
    });
    let parsed = |line| Case::new(&registry().parse(line, Device::Cpu).unwrap(), 1).unwrap().tame();
    let shared_groups = [
        "native_batch_norm input=f32:5x3x200x200 training=true momentum=0.1 eps=1e-5",
        "native_batch_norm input=f64:3000x1100 training=true momentum=0.1 eps=1e-5",
        "scaled_dot_product_attention query=f32:3x300x32 key=f32:3x400x32 value=f32:3x400x32 is_causal=true",
        "scaled_dot_product_attention query=f32:4x1x64 key=f32:4x3000x64 value=f32:4x3000x64",
        "rnn input=f32:5x1x8 cell=lstm direction=left2right params=f32:1024x8+f32:1024x256:constant",
        "linear input=f32:150x4100 weight=f32:130x4100",
        "linear input=bf16:2x900 weight=bf16:1000x900",
        "conv_backward grad_output=f32:2x32x50x50 input=f32:2x20x52x52 weight=f32:32x20x3x3",
        "conv input=f32:1x3x120x120 weight=f32:32x3x5x5 strides=2",
        "conv_backward grad_output=f32:2x80x40x40:channels_last input=f32:2x80x42x42:channels_last weight=f32:80x1x3x3 groups=80",
        "sum self=f32:3000x200 dim=0",
        "var_mean self=f32:700001",
        "logsumexp self=f16:3x100000 dim=1",
        "index_add self=f32:50x64 dim=0 index=i64:5000 source=f32:5000x64",
        "scatter_add self=f32:50x64 dim=0 index=i64:3000x64 src=f32:3000x64",
        "dropout input=f32:4x50x30x30:channels_last p=0.5 seed=3",
        "upsample_bilinear2d_backward grad_output=f32:2x9x150x300 output_size=150,300 input_size=2,9,70,90 align_corners=true",
        "attention_backward grad_output=f32:4x150x16 query=f32:4x150x16 key=f32:2x150x16 value=f32:2x150x16 output=f32:4x150x16 logsumexp=f32:4x150 is_causal=true",
    ];
    let layers =
        workloads(false).chain(shared_groups).map(parsed).filter(|case| case.work().bytes < 60 << 20);
    for case in layers.chain(generated(Device::Cpu, true, 240).filter(|case| case.work().bytes > 200_000)) {
        let inputs = case.tensors(registry()).unwrap();
        for config in configs(registry(), case.problem().schema(), Device::Cpu, isa_levels().unwrap()) {
            let runs = handles.each_ref().map(|handle| {
                let mut tensors = inputs.duplicate().unwrap();
                // An implementation above index 0 may decline, and then leaves them all as they were.
                let result = tensors.call(registry(), handle, &config);
                assert!(result.is_ok() || config.implementation() != Some(0), "{case}: {result:?}");
                tensors
            });
            assert!(runs.iter().all(|run| run.bytes().unwrap() == runs[0].bytes().unwrap()), "{case}");
        }
    }
}

/// Without chunking, these would stage their whole input or keep partial sums for each small plane.
const CHUNKED: [&str; 10] = [
    "normalization input=f32:5x64x59x56:channels_last kind=layer gamma=f32:56 beta=f32:56",
    "normalization input=f32:5x64x59x56:channels_last:in_place kind=rms normalization_axis=2 gamma=f32:59x56",
    "normalization input=f32:5x64x59x56:channels_last kind=layer normalization_axis=1",
    "normalization input=f32:131x512x4x4 kind=instance gamma=f32:512 moving_mean=f32:512 moving_variance=f32:512",
    "normalization input=f32:3x360x1000:360,1,1080 kind=group num_groups=120 gamma=f32:360 beta=f32:360",
    "normalization input=f32:3x360x1000:360,1,1080 kind=instance moving_mean=f32:360 moving_variance=f32:360",
    "normalization_backward grad_output=f32:5x64x59x56 input=f32:5x64x59x56:channels_last kind=layer gamma=f32:56 mean=f32:5x64x59 variance=f32:5x64x59",
    "normalization_backward grad_output=f32:131x512x4x4 input=f32:131x512x4x4 kind=instance mean=f32:131x512 variance=f32:131x512",
    "normalization_backward grad_output=f32:131x512x4x4:channels_last input=f32:131x512x4x4:channels_last kind=group num_groups=2 gamma=f32:512 mean=f32:131x2 variance=f32:131x2 activation=silu",
    "normalization_backward grad_output=f16:263x512x4x4:in_place input=f16:263x512x4x4 kind=group num_groups=32 gamma=f16:512 mean=f32:263x32 variance=f32:263x32",
];

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn normalizations_that_run_in_chunks_match_the_reference() {
    // The chunks are the same for every back end, and the emulator is slow.
    let is_quick = |it: &(Problem, _)| it.0.device().device_type() != polyop::DeviceType::Cuda;
    conform(CHUNKED.into_iter().flat_map(everywhere).filter(is_quick), 1);
}

#[test]
fn large_dense_problems_need_a_workspace_under_5_percent_of_the_input() {
    let awkward = [
        "native_batch_norm input=f32:64x65536 training=true momentum=0.1 eps=1e-5",
        "native_batch_norm input=f32:512x4096 training=true momentum=0.1 eps=1e-5",
        "native_batch_norm input=f32:4x3x512x512:channels_last training=true momentum=0.1 eps=1e-5",
        "pooling_backward grad_output=f32:8x64x56x56 input=f32:8x64x112x112 algorithm=max kernel=2 strides=2",
        "adaptive_max_pool2d self=f32:8x64x100x100 output_size=7",
        "normalization input=f32:64x512x7x7 kind=instance moving_mean=f32:512 moving_variance=f32:512 activation=gelu",
        "normalization input=f32:200000x16 kind=layer",
        "normalization_backward grad_output=f32:8x500000 input=f32:8x500000 kind=layer mean=f32:8 variance=f32:8",
        "normalization_backward grad_output=f32:64x512x7x7 input=f32:64x512x7x7 kind=group mean=f32:64x1 variance=f32:64x1 activation=relu",
        "normalization_backward grad_output=f32:8x64x56x56 input=f32:8x64x56x56 kind=batch mean=f32:64 variance=f32:64 activation=relu output_mask=false,true,true",
        "lrn input=f32:8x96x55x55:channels_last size=5 within_channel=true",
    ];
    for (problem, config) in workloads(false).chain(awkward).chain(CHUNKED).flat_map(everywhere) {
        let input = problem.argument("input").unwrap_or(&problem.arguments()[0]).operands()[0];
        // A GPU that has to find the maxima again keeps an index for each window.
        if problem.device() != Device::Cpu && problem.schema().name() == "pooling_backward" {
            continue;
        }
        let workspace = registry().make(&problem, &config).unwrap().workspace_size_in_bytes();
        // A level without instructions for 16-bit floats has them converted in the workspace.
        assert!(
            config.max_isa() == Some(polyop::Isa::Fallback) && input.dtype().size_in_bytes() == 2
                || workspace * 20 < input.size_in_bytes(),
            "{workspace} bytes for {problem}"
        );
    }
}

#[test]
fn no_layers_product_needs_a_workspace_larger_than_its_input_weight_and_output() {
    for line in workloads(true).filter(|line| line.contains(" weight=")) {
        let plan =
            registry().make(&registry().parse(line, Device::Cpu).unwrap(), &polyop::Config::new()).unwrap();
        let tensors = ["input", "weight", "out", "grad_output"].map(|name| plan.problem().argument(name));
        let bytes: usize = tensors.into_iter().flatten().map(|it| it.operands()[0].size_in_bytes()).sum();
        assert!(plan.workspace_size_in_bytes() <= bytes, "{line}");
    }
}
