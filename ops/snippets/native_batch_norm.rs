let x = View::new(&[1.0_f32, 3.0], &[2, 1])?;
let mut mean = Tensor::from_vec(vec![0.0_f32], &[1])?;
let mut var = Tensor::from_vec(vec![1.0_f32], &[1])?;
let args = NativeBatchNorm::args(&x, true, 0.5, 0.0).running_mean(&mut mean).running_var(&mut var);
let y = NativeBatchNorm::run(args)?.out;
assert_eq!(y.to_vec::<f32>()?, [-1.0, 1.0]);
assert_eq!(mean.to_vec::<f32>()?, [1.0]);
assert_eq!(var.to_vec::<f32>()?, [1.5]);
