let y = Tensor::from_vec(vec![0.25_f32.ln(), 0.75_f32.ln()], &[2])?;
let dy = View::new(&[4.0_f32, 0.0], &[2])?;
let args = LogSoftmaxBackwardData::args(&dy, &y, 0, DType::F32);
let dx = LogSoftmaxBackwardData::run(args)?.grad_input;
assert_eq!(format!("{:.2?}", dx.to_vec::<f32>()?), "[3.00, -3.00]");
