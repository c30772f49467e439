let x = View::new(&[0.0_f32, 4.0, 7.0, 5.0], &[2, 1, 2])?;
let y = InstanceNorm::run(InstanceNorm::args(&x, true, 0.1, 1e-5, false))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[-1.00, 1.00, 1.00, -1.00]");
