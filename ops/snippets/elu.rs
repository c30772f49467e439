let x = View::new(&[-2.0_f32, 0.5, 4.0], &[3])?;
let y = Elu::run(Elu::args(&x))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[-0.86, 0.50, 4.00]");
