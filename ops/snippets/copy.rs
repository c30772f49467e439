let x = View::new(&[1.5_f32, -2.5], &[2])?;
let y = Copy::run(Copy::args(&x).dtype(DType::I32))?.out;
assert_eq!(y.to_vec::<i32>()?, [1, -2]);
