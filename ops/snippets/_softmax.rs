let x = View::new(&[1.0_f32, 2.0], &[2])?;
let y = AtenSoftmax::run(AtenSoftmax::args(&x, 0, false))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[0.27, 0.73]");
