let x = View::new(&[1.0_f32, 3.0, 6.0, 2.0], &[1, 1, 4])?;
let dy = View::new(&[2.0_f32, 4.0], &[1, 1, 2])?;
let args = PoolingBackward::args(&dy, &x, PoolingAlgorithm::Max, 2, 2);
let dx = PoolingBackward::run(args)?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.0, 2.0, 4.0, 0.0]);
