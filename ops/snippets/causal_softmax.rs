let x = Tensor::zeros(DType::F32, &[2, 2])?;
let y = CausalSoftmax::run(CausalSoftmax::args(&x))?.out;
assert_eq!(format!("{:.2?}", y.to_vec::<f32>()?), "[1.00, 0.00, 0.50, 0.50]");
