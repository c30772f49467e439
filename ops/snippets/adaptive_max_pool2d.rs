let x = Tensor::from_vec((0..16).map(|i| i as f32).collect(), &[1, 1, 4, 4])?;
let all = AdaptiveMaxPool2d::run(AdaptiveMaxPool2d::args(&x, 2))?;
assert_eq!(all.out.to_vec::<f32>()?, [5.0, 7.0, 13.0, 15.0]);
assert_eq!(all.indices.to_vec::<i64>()?, [5, 7, 13, 15]);
