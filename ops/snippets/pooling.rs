let x = View::new(&[1.0_f32, 3.0, 6.0, 2.0], &[1, 1, 4])?;
let args = Pooling::args(&x, PoolingAlgorithm::AvgExcludePadding, 2, 2).padding_begin(1);
let y = Pooling::run(args)?.out;
assert_eq!(y.to_vec::<f32>()?, [1.0, 4.5]);
