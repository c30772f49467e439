let x = View::new(&[1.0_f32, 3.0, 6.0, 2.0], &[1, 1, 4])?;
let y = AdaptivePooling::run(AdaptivePooling::args(&x, PoolingAlgorithm::Max, 3))?.out;
assert_eq!(y.to_vec::<f32>()?, [3.0, 6.0, 6.0]);
