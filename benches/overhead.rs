//! What the library adds to a call: a made instance, the cached call, and Make, on tensors too small to matter.

use std::{hint::black_box, time::Instant};

use polyop::{
    Call, DType, Result, Tensor,
    ops::{MaxPool2d, NativeBatchNorm},
};

/// The best of many short rounds of each, taken in turn so that noise treats them alike.
fn nanoseconds<const N: usize>(mut call: impl FnMut(usize) -> Result<()>) -> Result<[f64; N]> {
    const CALLS: u32 = 500;
    let mut best = [f64::INFINITY; N];
    for _ in 0..200 {
        for (which, best) in best.iter_mut().enumerate() {
            let start = Instant::now();
            (0..CALLS).try_for_each(|_| call(black_box(which)))?;
            *best = best.min(start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS));
        }
    }
    Ok(best)
}

macro_rules! report {
    ($Op:ident, $args:expr) => {
        let instance = $Op::make($args)?;
        let [made, cached, make] = nanoseconds(|which| match which {
            0 => instance.call($args),
            1 => $Op::call($args),
            _ => $Op::make($args).map(drop),
        })?;
        println!("{:18}{made:10.0}{cached:10.0}{:10.0}{make:10.0}", <$Op as polyop::Op>::NAME, cached - made);
    };
}

fn main() -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(DType::F32, shape);
    let (x, mut y, mut pooled) = (zeros(&[1, 4, 4, 4])?, zeros(&[1, 4, 4, 4])?, zeros(&[1, 4, 2, 2])?);
    let (channel, mut mean, mut invstd) = (zeros(&[4])?, zeros(&[4])?, zeros(&[4])?);

    println!("{:18}{:>10}{:>10}{:>10}{:>10}", "nanoseconds", "instance", "cached", "overhead", "Make");
    report!(MaxPool2d, MaxPool2d::args(&x, [2, 2]).out(&mut pooled));
    report!(
        NativeBatchNorm,
        NativeBatchNorm::args(&x, false, 0.1, 1e-5)
            .weight(&channel)
            .bias(&channel)
            .running_mean(&channel)
            .running_var(&channel)
            .out(&mut y)
            .save_mean(&mut mean)
            .save_invstd(&mut invstd)
    );
    Ok(())
}
