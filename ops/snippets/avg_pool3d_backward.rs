let x = Tensor::from_vec((0..8).map(|i| i as f32).collect(), &[1, 1, 2, 2, 2])?;
let dy = View::new(&[8.0_f32], &[1, 1, 1, 1, 1])?;
let args = AvgPool3dBackward::args(&dy, &x, 2, 2, 0, false, true);
let dx = AvgPool3dBackward::run(args)?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]);
