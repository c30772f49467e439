let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let b = View::new(&[2.0_f32, 4.0], &[2])?;
let y = Mul::run(Mul::args(&a, &b))?.out;
assert_eq!(y.to_vec::<f32>()?, [2.0, 8.0, 6.0, 16.0]);
