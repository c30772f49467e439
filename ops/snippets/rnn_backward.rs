let x = View::new(&[2.0_f32, 0.0, 4.0], &[3, 1, 1])?;
let dy = View::new(&[0.0_f32, 0.0, 1.0], &[3, 1, 1])?;
let params = [View::new(&[1.0_f32], &[1, 1])?, View::new(&[0.5_f32], &[1, 1])?];
let (cell, direction) = (RnnCell::Relu, RnnDirection::LeftToRight);
let args = Rnn::args(&x, cell, direction, &params).training(true);
let reserve = Rnn::run(args)?.reserve.unwrap();
let args = RnnBackward::args(&dy, &x, cell, direction, &params, &reserve);
let dx = RnnBackward::run(args)?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.25, 0.5, 1.0]);
