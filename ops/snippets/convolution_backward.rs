let x = View::new(&[1.0_f32, 2.0, 3.0], &[1, 1, 3])?;
let w = View::new(&[10.0_f32, 1.0], &[1, 1, 2])?;
let dy = View::new(&[1.0_f32, 2.0], &[1, 1, 2])?;
let args = ConvolutionBackward::args(&dy, &x, &w, 1, 0, 1, false, 0, 1, [true; 3]);
let all = ConvolutionBackward::run(args)?;
assert_eq!(all.grad_input.unwrap().to_vec::<f32>()?, [10.0, 21.0, 2.0]);
assert_eq!(all.grad_weight.unwrap().to_vec::<f32>()?, [5.0, 8.0]);
