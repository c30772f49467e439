let x = View::new(&[0.0_f32, 4.0], &[2, 1])?;
let means = View::new(&[2.0_f32, 8.0], &[2, 1])?;
let invstds = View::new(&[0.25_f32, 0.25], &[2, 1])?;
let counts = View::new(&[2_i64, 2], &[2])?;
let args = BatchNormGatherStatsWithCounts::args(&x, &means, &invstds, 0.1, 0.0, &counts);
let all = BatchNormGatherStatsWithCounts::run(args)?;
assert_eq!(all.save_mean.to_vec::<f32>()?, [5.0]);
assert_eq!(format!("{:.2?}", all.save_invstd.to_vec::<f32>()?), "[0.20]");
