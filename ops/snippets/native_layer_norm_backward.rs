let x = View::new(&[0.0_f32, 4.0, 7.0, 5.0], &[2, 2])?;
let dy = View::new(&[1.0_f32, 2.0, 3.0, 5.0], &[2, 2])?;
let saved = NativeLayerNorm::run(NativeLayerNorm::args(&x, [2], 1e-5))?;
let args = NativeLayerNormBackward::args(&dy, &x, [2], &saved.mean, &saved.rstd, [true; 3]);
let all = NativeLayerNormBackward::run(args)?;
assert_eq!(format!("{:.2?}", all.grad_weight.unwrap().to_vec::<f32>()?), "[2.00, -3.00]");
