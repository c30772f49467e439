let x = Tensor::from_vec((0..16).map(|i| i as f32).collect(), &[1, 1, 4, 4])?;
let y = MaxPool2d::run(MaxPool2d::args(&x, 2))?.out;
assert_eq!(y.to_vec::<f32>()?, [5.0, 7.0, 13.0, 15.0]);
