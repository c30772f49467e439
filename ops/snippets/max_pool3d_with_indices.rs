let x = Tensor::from_vec((0..8).map(|i| i as f32).collect(), &[1, 1, 2, 2, 2])?;
let all = MaxPool3dWithIndices::run(MaxPool3dWithIndices::args(&x, 2))?;
assert_eq!(all.out.to_vec::<f32>()?, [7.0]);
assert_eq!(all.indices.to_vec::<i64>()?, [7]);
