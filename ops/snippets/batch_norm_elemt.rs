let x = View::new(&[0.0_f32, 4.0], &[2, 1])?;
let mean = View::new(&[2.0_f32], &[1])?;
let invstd = View::new(&[0.5_f32], &[1])?;
let y = BatchNormElemt::run(BatchNormElemt::args(&x, &mean, &invstd, 0.0))?.out;
assert_eq!(y.to_vec::<f32>()?, [-1.0, 1.0]);
