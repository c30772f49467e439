let x = View::new(&[2.0_f32, 0.0, 4.0], &[3, 1, 1])?;
let hx = [View::new(&[0.0_f32], &[1, 1, 1])?, View::new(&[8.0_f32], &[1, 1, 1])?];
// With weights of 0, every gate is half open.
let w = Tensor::zeros(DType::F32, &[4, 1])?;
let params = [w.view(); 2];
let all = Lstm::run(Lstm::args(&x, &hx, &params, false, 1, 0.0, false, false, false))?;
assert_eq!(format!("{:.2?}", all.c_n.to_vec::<f32>()?), "[1.00]");
assert_eq!(format!("{:.2?}", all.h_n.to_vec::<f32>()?), "[0.38]");
