let x = View::new(&[1.0_f32, 2.0], &[1, 1, 2])?;
let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
let y = Deconv::run(Deconv::args(&x, &w).strides(2))?.out;
assert_eq!(y.to_vec::<f32>()?, [10.0, 1.0, 20.0, 2.0]);
