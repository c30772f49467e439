let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let b = View::new(&[2.0_f32, 4.0], &[2])?;
let y = Sub::run(Sub::args(&a, &b))?.out;
assert_eq!(y.to_vec::<f32>()?, [-1.0, -2.0, 1.0, 0.0]);
