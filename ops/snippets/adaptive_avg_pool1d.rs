let x = Tensor::from_vec((0..4).map(|i| i as f32).collect(), &[1, 1, 4])?;
let y = AdaptiveAvgPool1d::run(AdaptiveAvgPool1d::args(&x, 2))?.out;
assert_eq!(y.to_vec::<f32>()?, [0.5, 2.5]);
