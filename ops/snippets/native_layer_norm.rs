let x = View::new(&[0.0_f32, 4.0, 7.0, 5.0], &[2, 2])?;
let all = NativeLayerNorm::run(NativeLayerNorm::args(&x, [2], 1e-5))?;
assert_eq!(format!("{:.2?}", all.out.to_vec::<f32>()?), "[-1.00, 1.00, 1.00, -1.00]");
assert_eq!(all.mean.to_vec::<f32>()?, [2.0, 6.0]);
