let x = Tensor::from_vec((0..16).map(|i| i as f32).collect(), &[1, 1, 4, 4])?;
let y = AvgPool2d::run(AvgPool2d::args(&x, 2))?.out;
assert_eq!(y.to_vec::<f32>()?, [2.5, 4.5, 10.5, 12.5]);
