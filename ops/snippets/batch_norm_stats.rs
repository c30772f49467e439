let x = View::new(&[0.0_f32, 4.0], &[2, 1])?;
let all = BatchNormStats::run(BatchNormStats::args(&x, 0.0))?;
assert_eq!(all.mean.to_vec::<f32>()?, [2.0]);
assert_eq!(all.invstd.to_vec::<f32>()?, [0.5]);
