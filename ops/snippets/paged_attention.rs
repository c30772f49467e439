// Equal scores make the result the mean of the three values that the sequence has.
let q = Tensor::zeros(DType::F32, &[1, 1, 8])?;
let keys = Tensor::zeros(DType::F32, &[2, 2, 1, 8])?;
let values = View::new(&[6.0_f32, 99.0, 1.0, 2.0], &[2, 2, 1, 1])?;
let tables = View::new(&[1_i64, 0], &[1, 2])?;
let lengths = View::new(&[3_i64], &[1])?;
let y = PagedAttention::run(PagedAttention::args(&q, &keys, &values, &tables, &lengths))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[3.00]");
