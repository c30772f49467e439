let x = View::new(&[0.0_f32, 4.0], &[2, 1])?;
let dy = View::new(&[1.0_f32, 2.0], &[2, 1])?;
let saved = NativeBatchNorm::run(NativeBatchNorm::args(&x, true, 0.1, 0.0))?;
let args = NativeBatchNormBackward::args(&dy, &x, true, 0.0, [false, true, true])
    .save_mean(&saved.save_mean)
    .save_invstd(&saved.save_invstd);
let all = NativeBatchNormBackward::run(args)?;
assert_eq!(all.grad_weight.unwrap().to_vec::<f32>()?, [1.0]);
assert_eq!(all.grad_bias.unwrap().to_vec::<f32>()?, [3.0]);
