let x = Tensor::from_vec((0..6).map(|i| i as f32).collect(), &[1, 6, 1])?;
let y = ChannelShuffle::run(ChannelShuffle::args(&x, 2))?.out;
assert_eq!(y.to_vec::<f32>()?, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
