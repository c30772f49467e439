let x = Tensor::from_vec((0..8).map(|i| i as f32).collect(), &[1, 1, 2, 2, 2])?;
let y = MaxPool3d::run(MaxPool3d::args(&x, 2))?.out;
assert_eq!(y.to_vec::<f32>()?, [7.0]);
