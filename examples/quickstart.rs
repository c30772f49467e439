//! The first layers of a ResNet: batch normalization and max pooling, by Make-then-call and by cached Call.

use std::time::Instant;

use polyop::{
    Call, Config, DType, Handle, Result, Tensor,
    ops::{MaxPool2d, NativeBatchNorm},
};

const SHAPE: [usize; 4] = [8, 64, 112, 112];

fn main() -> Result<()> {
    for info in polyop::registry().devices(polyop::DeviceType::Cpu)? {
        println!("device {}: {}", info.device, info.description);
    }
    let values = (0..SHAPE.iter().product()).map(|i: usize| 3.0 + (i as f32 * 0.37).sin()).collect();
    let x = Tensor::from_vec(values, &SHAPE)?;
    let weight = Tensor::from_vec((1..=64).map(|c| c as f32 / 32.0).collect(), &[64])?;
    let mut y = Tensor::zeros(DType::F32, &SHAPE)?;
    let mut pooled = Tensor::zeros(DType::F32, &[8, 64, 56, 56])?;
    let reference = Config::new().with_implementation(Config::REFERENCE);

    // Make plans once. The instance then serves any tensors of these shapes.
    let normalize = || NativeBatchNorm::args(&x, true, 0.1, 1e-5).weight(&weight);
    let instance = NativeBatchNorm::make(normalize().out(&mut y))?;
    let made = seconds(|| instance.call(normalize().out(&mut y)))?;
    // Call finds the instance in the cache.
    let cached = seconds(|| NativeBatchNorm::call(normalize().out(&mut y)))?;
    // The returning form allocates the results. Here the f64 reference computes them.
    let expected = NativeBatchNorm::run_with(&Handle::new(), &reference, normalize())?.out;
    report(instance.problem(), [&x, &y, &expected], made, cached)?;

    let pool = || MaxPool2d::args(&y, 3).stride(2).padding(1);
    let instance = MaxPool2d::make(pool().out(&mut pooled))?;
    let made = seconds(|| instance.call(pool().out(&mut pooled)))?;
    let cached = seconds(|| MaxPool2d::call(pool().out(&mut pooled)))?;
    let expected = MaxPool2d::run_with(&Handle::new(), &reference, pool())?.out;
    report(instance.problem(), [&y, &pooled, &expected], made, cached)
}

/// The median time of a call.
fn seconds(mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..51 {
        let start = Instant::now();
        call()?;
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn report(
    problem: &polyop::dynamic::Problem,
    [input, out, expected]: [&Tensor; 3],
    made: f64,
    cached: f64,
) -> Result<()> {
    let errors = out.as_slice::<f32>()?.iter().zip(expected.as_slice::<f32>()?).map(|(a, b)| (a - b).abs());
    println!("\n{problem}");
    println!(
        "  largest error against the f64 reference: {:.1e}",
        errors.max_by(f32::total_cmp).unwrap_or(0.0)
    );
    for (how, seconds) in [("Make, then call", made), ("cached Call", cached)] {
        let gigabytes = (input.size_in_bytes() + out.size_in_bytes()) as f64 / 1e9;
        println!("  {how:16}{:7.0} µs {:6.1} GB/s", seconds * 1e6, gigabytes / seconds);
    }
    Ok(())
}
