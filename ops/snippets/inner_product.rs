let x = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let w = View::new(&[10.0_f32, 1.0], &[1, 2])?;
let bias = View::new(&[0.5_f32], &[1])?;
let y = InnerProduct::run(InnerProduct::args(&x, &w).bias(&bias))?.out;
assert_eq!(y.to_vec::<f32>()?, [12.5, 34.5]);
