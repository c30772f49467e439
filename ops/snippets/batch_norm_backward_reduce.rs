let x = View::new(&[0.0_f32, 4.0], &[2, 1])?;
let dy = View::new(&[1.0_f32, 2.0], &[2, 1])?;
let mean = View::new(&[2.0_f32], &[1])?;
let invstd = View::new(&[0.5_f32], &[1])?;
let args = BatchNormBackwardReduce::args(&dy, &x, &mean, &invstd, true, false, false);
let all = BatchNormBackwardReduce::run(args)?;
assert_eq!(all.sum_dy.unwrap().to_vec::<f32>()?, [3.0]);
assert_eq!(all.sum_dy_xmu.unwrap().to_vec::<f32>()?, [2.0]);
