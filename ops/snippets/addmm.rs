let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let b = View::new(&[10.0_f32, 1.0], &[2, 1])?;
let c = View::new(&[0.5_f32], &[1])?;
let y = Addmm::run(Addmm::args(&c, &a, &b).alpha(2.0))?.out;
assert_eq!(y.to_vec::<f32>()?, [24.5, 68.5]);
