let x = View::new(&[-2.0_f32, 0.5, 4.0], &[3])?;
let dy = View::new(&[10.0_f32, 10.0, 10.0], &[3])?;
let dx = GeluBackward::run(GeluBackward::args(&dy, &x))?.grad_input;
assert_eq!(format!("{:.2?}", dx.to_vec::<f32>()?), "[-0.85, 8.67, 10.01]");
