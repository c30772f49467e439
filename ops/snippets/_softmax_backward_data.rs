let y = View::new(&[0.25_f32, 0.75], &[2])?;
let dy = View::new(&[4.0_f32, 0.0], &[2])?;
let args = SoftmaxBackwardData::args(&dy, &y, 0, DType::F32);
let dx = SoftmaxBackwardData::run(args)?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.75, -0.75]);
