let x = View::new(&[-2.0_f32, 0.5, 4.0], &[3])?;
let y = LeakyRelu::run(LeakyRelu::args(&x).negative_slope(0.25))?.out;
assert_eq!(y.to_vec::<f32>()?, [-0.5, 0.5, 4.0]);
