let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let b = View::new(&[2.0_f32, 4.0], &[2])?;
let y = Add::run(Add::args(&a, &b).alpha(10.0))?.out;
assert_eq!(y.to_vec::<f32>()?, [21.0, 42.0, 23.0, 44.0]);
