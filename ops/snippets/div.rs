let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let b = View::new(&[2.0_f32, 4.0], &[2])?;
let y = Div::run(Div::args(&a, &b))?.out;
assert_eq!(y.to_vec::<f32>()?, [0.5, 0.5, 1.5, 1.0]);
