// Equal scores make each row the mean of the values that it sees.
let q = Tensor::zeros(DType::F32, &[2, 8])?;
let k = Tensor::zeros(DType::F32, &[2, 8])?;
let v = View::new(&[2.0_f32, 4.0], &[2, 1])?;
let args = ScaledDotProductAttention::args(&q, &k, &v).is_causal(true);
let y = ScaledDotProductAttention::run(args)?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[2.00, 3.00]");
