let y = View::new(&[0.25_f32, 0.75], &[2])?;
let dy = View::new(&[4.0_f32, 0.0], &[2])?;
let dx = SoftmaxBackward::run(SoftmaxBackward::args(&dy, &y))?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.75, -0.75]);
