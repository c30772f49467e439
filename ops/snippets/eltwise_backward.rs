let x = View::new(&[-2.0_f32, 0.5, 4.0], &[3])?;
let dy = View::new(&[10.0_f32, 10.0, 10.0], &[3])?;
let dx = EltwiseBackward::run(EltwiseBackward::args(&dy, &x, Activation::square()))?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [-40.0, 10.0, 80.0]);
