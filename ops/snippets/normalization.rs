let x = View::new(&[0.0_f32, 4.0, 7.0, 5.0], &[2, 2])?;
let args = Normalization::args(&x, NormalizationKind::Layer).activation(Activation::relu());
let all = Normalization::run(args)?;
assert_eq!(format!("{:.2?}", all.out.to_vec::<f32>()?), "[0.00, 1.00, 1.00, 0.00]");
assert_eq!(all.variance.to_vec::<f32>()?, [4.0, 1.0]);
