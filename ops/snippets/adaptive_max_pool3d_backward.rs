let x = Tensor::from_vec((0..8).map(|i| i as f32).collect(), &[1, 1, 2, 2, 2])?;
let dy = View::new(&[8.0_f32], &[1, 1, 1, 1, 1])?;
let indices = AdaptiveMaxPool3d::run(AdaptiveMaxPool3d::args(&x, 1))?.indices;
let args = AdaptiveMaxPool3dBackward::args(&dy, &x, &indices);
let dx = AdaptiveMaxPool3dBackward::run(args)?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 8.0]);
