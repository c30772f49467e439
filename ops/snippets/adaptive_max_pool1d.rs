let x = Tensor::from_vec((0..4).map(|i| i as f32).collect(), &[1, 1, 4])?;
let all = AdaptiveMaxPool1d::run(AdaptiveMaxPool1d::args(&x, 2))?;
assert_eq!(all.out.to_vec::<f32>()?, [1.0, 3.0]);
assert_eq!(all.indices.to_vec::<i64>()?, [1, 3]);
