let x = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let w = View::new(&[10.0_f32, 1.0], &[1, 2])?;
let dy = View::new(&[1.0_f32, 2.0], &[2, 1])?;
let all = InnerProductBackward::run(InnerProductBackward::args(&dy, &x, &w))?;
assert_eq!(all.grad_input.unwrap().to_vec::<f32>()?, [10.0, 1.0, 20.0, 2.0]);
assert_eq!(all.grad_weight.unwrap().to_vec::<f32>()?, [7.0, 10.0]);
