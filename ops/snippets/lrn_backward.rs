let x = View::new(&[3.0_f32, 4.0], &[1, 2])?;
let dy = View::new(&[125.0_f32, 0.0], &[1, 2])?;
let args = LrnBackward::args(&dy, &x, 3).alpha(3.0).beta(0.5).k(0.0);
let dx = LrnBackward::run(args)?.grad_input;
assert_eq!(format!("{:.2?}", dx.to_vec::<f32>()?), "[16.00, -12.00]");
