//! Autotuning, between the built-in pooling and one that sleeps. It has a process of its own, for the environment's sake.

use std::{sync::Mutex, time::Duration};

use polyop::{
    Call, Config, DType, DeviceType, Result, Tensor,
    extend::{Context, Implementation, Operator},
    ops::{MaxPool1d, Pooling, pooling},
    registry,
};

/// The address of each output that [`Sleepy`] was given.
static CALLS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

struct Sleepy;

impl Operator<Pooling> for Sleepy {
    fn make(_: &mut pooling::Problem, _: &Config) -> Result<Self> {
        Ok(Self)
    }

    fn call(&self, operands: pooling::Operands<'_>, _: Context<'_>) -> Result<()> {
        CALLS.lock().unwrap().push(operands.out.as_raw().memory.address().addr());
        std::thread::sleep(Duration::from_millis(200));
        Ok(())
    }
}

#[test]
fn the_faster_implementation_wins_on_scratch_tensors_and_is_kept() -> Result<()> {
    // SAFETY: this is the only test of its process.
    unsafe { std::env::set_var("POLYOP_AUTOTUNE", "1") };
    registry().register::<Pooling, Sleepy>(DeviceType::Cpu, Implementation::new(100, "sleepy"))?;
    let (x, mut y) =
        (Tensor::from_vec(vec![1.0_f32, 4.0, 3.0, 2.0], &[1, 4])?, Tensor::zeros(DType::F32, &[1, 2])?);
    let mut chosen = |config| -> Result<u32> {
        Ok(MaxPool1d::make_with(&config, MaxPool1d::args(&x, 2).out(&mut y))?.implementation_index())
    };

    assert_eq!(chosen(Config::new().with_autotuning(false))?, 100);
    assert_eq!(chosen(Config::new().with_implementation(100))?, 100);
    assert!(CALLS.lock().unwrap().is_empty());

    assert_eq!(chosen(Config::new())?, 0);
    let race = CALLS.lock().unwrap().clone();
    polyop::clear_cache();
    assert_eq!(chosen(Config::new().with_autotuning(true))?, 0);
    assert_eq!(y.as_slice::<f32>()?, [0.0; 2]);
    assert!(!race.is_empty() && !race.contains(&y.as_raw().memory.address().addr()));

    MaxPool1d::call(MaxPool1d::args(&x, 2).out(&mut y))?;
    assert_eq!((y.as_slice::<f32>()?, &*CALLS.lock().unwrap()), (&[4.0, 3.0][..], &race));

    // Scratch tensors pose the problem, however odd its own are.
    for input in ["f32:2x3x8:0,1,3:constant", "bf16:2x3x8:-50,16,2:unaligned"] {
        let problem =
            registry().parse(&format!("max_pool1d self={input} kernel_size=2"), Default::default())?;
        assert_eq!(registry().make(&problem, &Config::new())?.implementation().index(), 0, "{input}");
    }
    Ok(())
}
