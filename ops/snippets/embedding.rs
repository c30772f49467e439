let table = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
let indices = View::new(&[1_i64, 0, 1], &[3])?;
let y = Embedding::run(Embedding::args(&table, &indices))?.out;
assert_eq!(y.to_vec::<f32>()?, [3.0, 4.0, 1.0, 2.0, 3.0, 4.0]);
