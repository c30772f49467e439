let x = View::new(&[-2.0_f32, 0.5, 4.0], &[3])?;
let y = Exp::run(Exp::args(&x))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[0.14, 1.65, 54.60]");
