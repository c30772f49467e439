let x = Tensor::from_vec((0..4).map(|i| i as f32).collect(), &[1, 1, 2, 2])?;
let dy = View::new(&[4.0_f32], &[1, 1, 1, 1])?;
let indices = MaxPool2dWithIndices::run(MaxPool2dWithIndices::args(&x, 2))?.indices;
let args = MaxPool2dWithIndicesBackward::args(&dy, &x, 2, 2, 0, 1, false, &indices);
let dx = MaxPool2dWithIndicesBackward::run(args)?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.0, 0.0, 0.0, 4.0]);
