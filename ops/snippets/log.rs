let x = View::new(&[0.5_f32, 10.0], &[2])?;
let y = Log::run(Log::args(&x))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[-0.69, 2.30]");
