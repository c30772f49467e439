let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let b = View::new(&[5.0_f32, 6.0], &[2, 1])?;
let y = Cat::run(Cat::args(&[a, b]).dim(1))?.out;
assert_eq!(y.to_vec::<f32>()?, [1.0, 2.0, 5.0, 3.0, 4.0, 6.0]);
