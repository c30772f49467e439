let x = View::new(&[1.0_f32, 3.0, 6.0, 2.0], &[1, 1, 4])?;
let all = PoolingWithIndices::run(PoolingWithIndices::args(&x, PoolingAlgorithm::Max, 2, 2))?;
assert_eq!(all.out.to_vec::<f32>()?, [3.0, 6.0]);
assert_eq!(all.indices.to_vec::<i64>()?, [1, 2]);
