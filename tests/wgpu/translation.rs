//! Every variant of every shader, in the languages of Metal and DX12, which no test here runs.

use naga::{
    back::{hlsl, msl},
    valid::{Capabilities, ShaderStages, SubgroupOperationSet, ValidationFlags, Validator},
};
use polyop_wgpu::seam::{Bindings, machine, source, source_with};
use rayon::prelude::*;
use wgpu::Features;

/// The quick tests take every seventh variant.
fn step() -> usize {
    if crate::support::is_quick() { 7 } else { 1 }
}

/// The shader in MSL and in HLSL.
fn translated(source: &str, features: Features) -> Result<[String; 2], String> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let optional = Capabilities::SHADER_FLOAT16 | Capabilities::SUBGROUP;
    let mut validator = Validator::new(
        ValidationFlags::all(),
        if features.is_empty() { Capabilities::empty() } else { optional },
    );
    validator.subgroup_stages(ShaderStages::COMPUTE).subgroup_operations(SubgroupOperationSet::all());
    let info = validator.validate(&module).map_err(|error| error.emit_to_string(source))?;

    let options = msl::Options { lang_version: (2, 2), fake_missing_bindings: true, ..Default::default() };
    let (metal, _) = msl::write_string(&module, &info, &options, &Default::default())
        .map_err(|error| error.to_string())?;
    let shader_model = if features.is_empty() { hlsl::ShaderModel::V5_1 } else { hlsl::ShaderModel::V6_2 };
    let (options, pipeline, mut direct) = (
        hlsl::Options { shader_model, fake_missing_bindings: true, ..Default::default() },
        Default::default(),
        String::new(),
    );
    hlsl::Writer::new(&mut direct, &options, &pipeline)
        .write(&module, &info, None)
        .map_err(|error| error.to_string())?;
    Ok([metal, direct])
}

#[test]
fn every_variant_translates_to_msl_and_hlsl_within_webgpus_limits() {
    polyop_gpu::variants(&machine(&Default::default())).par_iter().step_by(step()).for_each(|variant| {
        for features in [Features::empty(), Features::SHADER_F16 | Features::SUBGROUP] {
            let [metal, direct] = translated(&source(variant, features), features)
                .unwrap_or_else(|error| panic!("{variant}: {error}"));
            assert!(
                metal.contains("kernel ")
                    && direct.contains(&format!("[numthreads({}, 1, 1)]", variant.threads)),
                "{variant}"
            );
        }
    });
}

#[test]
fn every_kernel_translates_when_all_its_tensors_share_one_binding() {
    let mut variants = polyop_gpu::variants(&machine(&Default::default()));
    // Only these decide how tensors are reached.
    let mut seen = std::collections::HashSet::new();
    variants.retain(|variant| seen.insert((variant.signature, Vec::from_iter(variant.tensors()))));
    variants.par_iter().step_by(step()).for_each(|variant| {
        let features = Features::SHADER_F16;
        let source = source_with(variant, Bindings([0; 8]), false, features);
        assert_eq!(source.matches("var<storage").count(), 1, "{variant}");
        translated(&source, features).unwrap_or_else(|error| panic!("{variant}: {error}"));
    });
}
