let x = View::new(&[1.0_f32, 2.0, 10.0, 100.0], &[4])?;
let y = SiluAndMul::run(SiluAndMul::args(&x))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[7.31, 176.16]");
