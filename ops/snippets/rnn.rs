let x = View::new(&[2.0_f32, 0.0, 4.0], &[3, 1, 1])?;
let params = [View::new(&[1.0_f32], &[1, 1])?, View::new(&[0.5_f32], &[1, 1])?];
let y = Rnn::run(Rnn::args(&x, RnnCell::Relu, RnnDirection::LeftToRight, &params))?.out;
assert_eq!(y.to_vec::<f32>()?, [2.0, 1.0, 4.5]);
