let x = Tensor::from_vec((0..8).map(|i| i as f32).collect(), &[1, 1, 2, 2, 2])?;
let dy = View::new(&[8.0_f32], &[1, 1, 1, 1, 1])?;
let indices = MaxPool3dWithIndices::run(MaxPool3dWithIndices::args(&x, 2))?.indices;
let args = MaxPool3dWithIndicesBackward::args(&dy, &x, 2, 2, 0, 1, false, &indices);
let dx = MaxPool3dWithIndicesBackward::run(args)?.grad_input;
assert_eq!(dx.to_vec::<f32>()?, [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 8.0]);
