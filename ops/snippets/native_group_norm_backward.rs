let x = View::new(&[0.0_f32, 4.0, 7.0, 5.0], &[1, 4, 1])?;
let dy = View::new(&[1.0_f32, 2.0, 3.0, 5.0], &[1, 4, 1])?;
let saved = NativeGroupNorm::run(NativeGroupNorm::args(&x, 1, 4, 1, 2, 1e-5))?;
let args = NativeGroupNormBackward::args(&dy, &x, &saved.mean, &saved.rstd, 1, 4, 1, 2, [true; 3]);
let all = NativeGroupNormBackward::run(args)?;
assert_eq!(format!("{:.2?}", all.grad_weight.unwrap().to_vec::<f32>()?), "[-1.00, 2.00, 3.00, -5.00]");
