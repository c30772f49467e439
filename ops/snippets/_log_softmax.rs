let x = View::new(&[1.0_f32, 2.0], &[2])?;
let y = AtenLogSoftmax::run(AtenLogSoftmax::args(&x, 0, false))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[-1.31, -0.31]");
