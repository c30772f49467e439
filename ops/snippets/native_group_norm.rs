let x = View::new(&[0.0_f32, 4.0, 7.0, 5.0], &[1, 4, 1])?;
let all = NativeGroupNorm::run(NativeGroupNorm::args(&x, 1, 4, 1, 2, 1e-5))?;
assert_eq!(format!("{:.2?}", all.out.to_vec::<f32>()?), "[-1.00, 1.00, 1.00, -1.00]");
assert_eq!(all.mean.to_vec::<f32>()?, [2.0, 6.0]);
