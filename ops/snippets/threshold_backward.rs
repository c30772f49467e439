let x = View::new(&[-2.0_f32, 0.5, 4.0], &[3])?;
let dy = View::new(&[10.0_f32, 10.0, 10.0], &[3])?;
let dx = ThresholdBackward::run(ThresholdBackward::args(&dy, &x, 0.0))?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.0, 10.0, 10.0]);
