let x = View::new(&[-2.0_f32, 0.5, 4.0], &[3])?;
let y = Eltwise::run(Eltwise::args(&x, Activation::clip(0.0, 1.0)))?.out;
assert_eq!(y.to_vec::<f32>()?, [0.0, 0.5, 1.0]);
