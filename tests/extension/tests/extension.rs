//! Registers this crate's additions, and uses them as any operator is used.

use std::sync::Once;

use polyop::{
    Call, Config, Device,
    DeviceType::Cpu,
    ErrorKind, Handle, InPlace, Result, Tensor, View,
    extend::Implementation,
    ops::{AvgPool1d, Pooling},
    registry,
};
use polyop_conformance::Case;
use polyop_extension::{
    axpy::{Axpy, InF64},
    fronts::{Chain, Curvature},
    pairs::Pairs,
};

fn register() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        registry().register::<Pooling, Pairs<true>>(Cpu, Implementation::new(100, "pairs")).unwrap();
        registry()
            .register::<Pooling, Pairs<false>>(Cpu, Implementation::new(101, "broken").on_request_only())
            .unwrap();
        registry().register::<Axpy, InF64>(Cpu, Implementation::new(0, "in_f64")).unwrap();
        registry().register::<Axpy, InF64>(Cpu, Implementation::new(100, "again").on_request_only()).unwrap();
        registry().declare::<Chain>().unwrap();
    });
}

#[test]
fn an_outside_implementation_serves_what_it_accepts_and_fronts_too() -> Result<()> {
    register();
    assert_eq!(AvgPool1d::active_implementation_indices(Cpu), [0, 100, 101, Config::REFERENCE]);
    let x = View::new(&[1.0_f32, 3.0, 5.0, 9.0], &[1, 4])?.flip(1)?;
    let instance = AvgPool1d::make(AvgPool1d::args(&x, 2))?;
    assert_eq!(instance.implementation_index(), 100);
    assert_eq!(instance.run(AvgPool1d::args(&x, 2))?.out.as_slice::<f32>()?, [7.0, 2.0]);

    assert_eq!(AvgPool1d::make(AvgPool1d::args(&x, 3))?.implementation_index(), 0);
    let declined =
        AvgPool1d::make_with(&Config::new().with_implementation(100), AvgPool1d::args(&x, 3)).unwrap_err();
    assert_eq!(
        (declined.kind(), declined.to_string().as_str()),
        (ErrorKind::Unsupported, "avg_pool1d: kernel is not an average of pairs")
    );
    Ok(())
}

#[test]
fn an_index_is_registered_once() {
    register();
    for index in [0, 100, Config::REFERENCE] {
        assert!(
            registry().register::<Pooling, Pairs<true>>(Cpu, Implementation::new(index, "again")).is_err()
        );
    }
}

#[test]
fn conformance_passes_a_sound_kernel_and_fails_a_broken_one() -> Result<()> {
    register();
    let case = Case::new(
        &registry().parse("avg_pool1d self=f32:2x3x10:channels_last kernel_size=2", Device::Cpu)?,
        5,
    )?
    .tame();
    let verify = |index| case.verify(registry(), &[Config::new().with_implementation(index)]);
    assert_eq!(verify(100).unwrap(), 1);
    assert!(
        verify(101)
            .unwrap_err()
            .to_string()
            .contains("replay: polyop verify --device cpu --seed 5 avg_pool1d self=")
    );
    Ok(())
}

#[test]
fn an_outside_operator_has_every_form_and_a_schema() -> Result<()> {
    register();
    let x = View::new(&[1.0_f32, 2.0], &[2])?;
    assert_eq!(Axpy::run(Axpy::args(&x, &x))?.out.as_slice::<f32>()?, [2.0, 4.0]);
    let reference = Config::new().with_implementation(Config::REFERENCE);
    assert_eq!(
        Axpy::run_with(&Handle::new(), &reference, Axpy::args(&x, &x).alpha(3.0))?.out.as_slice::<f32>()?,
        [4.0, 8.0]
    );

    let (x, mut y) = (View::new(&[1.0_f64, 2.0], &[2])?, Tensor::from_vec(vec![10.0_f64, 20.0], &[2])?);
    let instance = Axpy::make(Axpy::args(&x, InPlace(&mut y)))?;
    instance.call(Axpy::args(&x, InPlace(&mut y)).alpha(-1.0))?;
    assert_eq!((y.as_slice::<f64>()?, instance.workspace_size_in_bytes()), (&[9.0, 18.0][..], 0));

    let error = registry().parse("axpy x=f32:2 y=f32:3", Device::Cpu)?.completed().unwrap_err();
    assert_eq!(error.to_string(), "axpy: y has shape [3], but must have [2]");
    Ok(())
}

#[test]
fn a_front_takes_and_returns_lists_and_passes_scalars_on() -> Result<()> {
    register();
    let inputs = [View::new(&[1.0_f32], &[1])?, View::new(&[2.0_f32], &[1])?, View::new(&[4.0_f32], &[1])?];
    for (scale, expected) in [(10.0, [1.0, 12.0, 24.0]), (-1.0, [1.0, 1.0, 2.0])] {
        let outputs = Chain::run(Chain::args(&inputs, scale))?.outputs;
        assert_eq!(outputs.iter().map(|out| out.as_slice::<f32>().unwrap()[0]).collect::<Vec<_>>(), expected);
    }
    assert_eq!(Chain::run(Chain::args(&inputs[..2], 0.0))?.outputs.len(), 2);
    // The index is that of the front's own core; the `copy` that it also calls has no such one.
    assert_eq!(
        Chain::make_with(&Config::new().with_implementation(100), Chain::args(&inputs, 0.0))?
            .implementation_index(),
        100
    );
    let problem = registry().parse("chain inputs=f32:1+f32:1 scale=2", Device::Cpu)?.completed()?;
    assert_eq!(problem.to_string(), "chain inputs=f32:1+f32:1 scale=2.0 outputs=f32:1+f32:1");
    Ok(())
}

#[test]
fn a_front_passes_temporaries_between_steps_but_may_not_write_an_input() -> Result<()> {
    register();
    let squares = View::new(&[0.0_f32, 1.0, 4.0, 9.0], &[4])?;
    assert_eq!(Curvature::run(Curvature::args(&squares))?.out.as_slice::<f32>()?, [2.0, 2.0]);
    let error = Curvature::run(Curvature::args(&squares).clobber(true)).unwrap_err();
    assert_eq!(error.to_string(), "curvature: input can't be written");
    Ok(())
}
