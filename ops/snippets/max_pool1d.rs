let x = Tensor::from_vec((0..4).map(|i| i as f32).collect(), &[1, 1, 4])?;
let y = MaxPool1d::run(MaxPool1d::args(&x, 2))?.out;
assert_eq!(y.to_vec::<f32>()?, [1.0, 3.0]);
