let x = View::new(&[1.0_f32, 7.0], &[2])?;
let y = RmsNorm::run(RmsNorm::args(&x, [2]))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[0.20, 1.40]");
