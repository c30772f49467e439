let x = View::new(&[1.0_f32, 3.0], &[2])?;
let residual = View::new(&[0.0_f32, 4.0], &[2])?;
let w = View::new(&[10.0_f32, 1.0], &[2])?;
let all = AddRmsNorm::run(AddRmsNorm::args(&x, &residual, &w, 0.0))?;
assert_eq!(all.sum.to_vec::<f32>()?, [1.0, 7.0]);
assert_eq!(format!("{:.2?}", all.out.to_vec::<f32>()?), "[2.00, 1.40]");
