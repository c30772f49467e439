let dy = View::new(&[0.0_f32, 3.0, 1.0, 4.0, 2.0, 5.0], &[6])?;
let dx = ShuffleBackward::run(ShuffleBackward::args(&dy, 0, 2))?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
