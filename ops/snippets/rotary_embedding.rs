let x = View::new(&[3.0_f32, 4.0], &[1, 1, 2])?;
let positions = View::new(&[1_i64], &[1])?;
// Position 1 is a quarter of a turn.
let cos = View::new(&[1.0_f32, 0.0], &[2, 1])?;
let sin = View::new(&[0.0_f32, 1.0], &[2, 1])?;
let y = RotaryEmbedding::run(RotaryEmbedding::args(&x, &positions, &cos, &sin))?.out;
assert_eq!(y.to_vec::<f32>()?, [-4.0, 3.0]);
