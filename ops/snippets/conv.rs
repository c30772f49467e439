let x = View::new(&[1.0_f32, 2.0, 3.0], &[1, 1, 3])?;
let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
let y = Conv::run(Conv::args(&x, &w).padding_begin(1))?.out;
assert_eq!(y.to_vec::<f32>()?, [1.0, 12.0, 23.0]);
