let x = Tensor::from_vec((0..4).map(|i| i as f32).collect(), &[1, 1, 2, 2])?;
let dy = View::new(&[4.0_f32], &[1, 1, 1, 1])?;
let indices = AdaptiveMaxPool2d::run(AdaptiveMaxPool2d::args(&x, 1))?.indices;
let args = AdaptiveMaxPool2dBackward::args(&dy, &x, &indices);
let dx = AdaptiveMaxPool2dBackward::run(args)?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.0, 0.0, 0.0, 4.0]);
