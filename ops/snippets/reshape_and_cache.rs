let k = View::new(&[1.0_f32, 2.0], &[2, 1, 1])?;
let v = View::new(&[3.0_f32, 4.0], &[2, 1, 1])?;
let slots = View::new(&[3_i64, 0], &[2])?;
let mut keys = Tensor::zeros(DType::F32, &[2, 2, 1, 1])?;
let mut values = Tensor::zeros(DType::F32, &[2, 2, 1, 1])?;
ReshapeAndCache::call(ReshapeAndCache::args(&k, &v, &mut keys, &mut values, &slots))?;
assert_eq!(keys.to_vec::<f32>()?, [2.0, 0.0, 0.0, 1.0]);
assert_eq!(values.to_vec::<f32>()?, [4.0, 0.0, 0.0, 3.0]);
