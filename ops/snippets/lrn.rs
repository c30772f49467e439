let x = View::new(&[3.0_f32, 4.0], &[1, 2])?;
let y = Lrn::run(Lrn::args(&x, 3).alpha(3.0).beta(0.5).k(0.0))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[0.60, 0.80]");
