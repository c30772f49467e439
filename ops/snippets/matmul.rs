let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let b = View::new(&[10.0_f32, 1.0], &[2])?;
let y = Matmul::run(Matmul::args(&a, &b))?.out;
assert_eq!(y.to_vec::<f32>()?, [12.0, 34.0]);
