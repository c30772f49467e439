let x = View::new(&[2.0_f32, 0.0, 4.0], &[3, 1, 1])?;
let h = View::new(&[8.0_f32], &[1, 1, 1])?;
// With weights of 0, every gate is half open.
let w = Tensor::zeros(DType::F32, &[3, 1])?;
let all = Gru::run(Gru::args(&x, &h, &[w.view(); 2], false, 1, 0.0, false, false, false))?;
assert_eq!(format!("{:.2?}", all.out.to_vec::<f32>()?), "[4.00, 2.00, 1.00]");
