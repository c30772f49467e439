let x = View::new(&[0.25_f32, 9.0], &[2])?;
let y = Sqrt::run(Sqrt::args(&x))?.out;
assert_eq!(y.to_vec::<f32>()?, [0.5, 3.0]);
