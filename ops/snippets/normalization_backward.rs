let x = View::new(&[0.0_f32, 4.0, 7.0, 5.0], &[2, 2])?;
let dy = View::new(&[1.0_f32, 2.0, 3.0, 5.0], &[2, 2])?;
let saved = Normalization::run(Normalization::args(&x, NormalizationKind::Layer))?;
let args = NormalizationBackward::args(&dy, &x, NormalizationKind::Layer, &saved.mean, &saved.variance);
let all = NormalizationBackward::run(args)?;
assert_eq!(format!("{:.2?}", all.grad_gamma.unwrap().to_vec::<f32>()?), "[2.00, -3.00]");
assert_eq!(all.grad_beta.unwrap().to_vec::<f32>()?, [4.0, 7.0]);
