//! The CUDA kernels in which models spend their time, each with a small problem that launches it. Their memory accesses are counted on
//! the emulator, and their machine code is read.

use polyop::{Config, Handle, registry};
use polyop_conformance::Case;
use polyop_emulator::{Launched, Model};

/// What limits a kernel's speed.
#[derive(Clone, Copy)]
pub enum Bound {
    /// The tensor cores, in a product.
    Mma,
    /// The tensor cores and the softmax between two products.
    Attention,
    /// The FMA units.
    Fma,
    /// Memory. A thread moves `bytes` to and from it, while each of its innermost loops that load vectors runs `trips` times.
    Memory { bytes: usize, trips: usize },
}

pub struct HotKernel {
    pub label: &'static str,
    /// The start of the instance's name. The last launch that has it is meant.
    pub kernel: &'static str,
    /// `{LONG}` stands for the size that the main loop runs along, if there is one.
    pub line: &'static str,
    pub bound: Bound,
}

const fn hot(label: &'static str, kernel: &'static str, bound: Bound, line: &'static str) -> HotKernel {
    HotKernel { label, kernel, line, bound }
}

const fn memory(bytes: usize, trips: usize) -> Bound {
    Bound::Memory { bytes, trips }
}

#[rustfmt::skip]
pub const HOT_KERNELS: &[HotKernel] = &[
    hot("linear, bf16", "pipelined_gemm", Bound::Mma, "linear input=bf16:256x{LONG} weight=bf16:128x{LONG}"),
    hot("mm, f16", "pipelined_gemm", Bound::Mma, "mm self=f16:256x{LONG} mat2=f16:{LONG}x128"),
    hot("mm of a transposed A, bf16", "pipelined_gemm", Bound::Mma, "gemm a=bf16:{LONG}x256 b=bf16:{LONG}x128 trans_a=true"),
    hot("small linear, bf16", "pipelined_gemm", Bound::Mma, "linear input=bf16:128x{LONG} weight=bf16:64x{LONG}"),
    hot("linear, TF32", "pipelined_gemm", Bound::Mma, "linear input=f32:256x{LONG} weight=f32:128x{LONG}"),
    hot("linear, f32", "pipelined_gemm", Bound::Fma, "linear input=f32:128x{LONG} weight=f32:128x{LONG}"),
    hot("mm, f32", "pipelined_gemm", Bound::Fma, "mm self=f32:128x{LONG} mat2=f32:{LONG}x128"),
    hot("conv, bf16", "pipelined_gemm", Bound::Mma,
        "conv input=bf16:1x{LONG}x16x16:channels_last weight=bf16:128x{LONG}x1x2:channels_last padding_begin=0,1"),
    hot("conv to 64 channels, bf16", "pipelined_gemm", Bound::Mma,
        "conv input=bf16:1x{LONG}x16x16:channels_last weight=bf16:64x{LONG}x1x2:channels_last padding_begin=0,1"),
    hot("conv's input gradient, bf16", "pipelined_gemm", Bound::Mma,
        "conv_backward grad_output=bf16:1x{LONG}x16x16:channels_last input=bf16:1x128x16x16:channels_last \
         weight=bf16:{LONG}x128x1x2:channels_last padding_begin=0,1 output_mask=true,false,false"),
    hot("conv's weight gradient, bf16", "pipelined_gemm", Bound::Mma,
        "conv_backward grad_output=bf16:1x128x{LONG}x2:channels_last input=bf16:1x128x{LONG}x2:channels_last \
         weight=bf16:128x128x1x2:channels_last padding_begin=0,1 output_mask=false,true,false"),
    hot("attention, 64 features", "flash_attention<", Bound::Attention,
        "scaled_dot_product_attention query=bf16:128x64 key=bf16:{LONG}x64 value=bf16:{LONG}x64"),
    hot("attention, 128 features", "flash_attention<", Bound::Attention,
        "scaled_dot_product_attention query=f16:128x128 key=f16:{LONG}x128 value=f16:{LONG}x128"),
    hot("attention's gradient, 64 features", "flash_attention_backward", Bound::Attention,
        "attention_backward grad_output=bf16:{LONG}x64 query=bf16:{LONG}x64 key=bf16:64x64 value=bf16:64x64 output=bf16:{LONG}x64 \
         logsumexp=f32:{LONG}"),
    hot("attention's gradient, 128 features", "flash_attention_backward", Bound::Attention,
        "attention_backward grad_output=bf16:{LONG}x128 query=bf16:{LONG}x128 key=bf16:64x128 value=bf16:64x128 output=bf16:{LONG}x128 \
         logsumexp=f32:{LONG}"),
    hot("attention, f32", "tiled_attention<", Bound::Fma,
        "scaled_dot_product_attention query=f32:32x64 key=f32:{LONG}x64 value=f32:{LONG}x64"),
    // One tile of 64 keys and values, with all that a block does before and after it.
    hot("attention for one token, bf16", "decode_attention", memory(512, 4),
        "scaled_dot_product_attention query=bf16:64x1x128 key=bf16:16x{LONG}x128 value=bf16:16x{LONG}x128 enable_gqa=true"),
    // Four steps along K.
    hot("linear of one row, bf16", "gemv", memory(256, 4), "linear input=bf16:1x2048 weight=bf16:64x2048"),
    hot("mm of one row, f32", "gemv", memory(256, 4), "mm self=f32:1x1024 mat2=f32:1024x128"),
    // Three rows of taps, for four vectors of the output.
    hot("depthwise conv, NHWC, f32", "depthwise<", memory(128, 3),
        "conv input=f32:1x64x12x12:channels_last weight=f32:64x1x3x3 groups=64 padding_begin=1 padding_end=1"),
    hot("depthwise conv, NHWC, bf16", "depthwise<", memory(128, 3),
        "conv input=bf16:1x64x12x12:channels_last weight=bf16:64x1x3x3 groups=64 padding_begin=1 padding_end=1"),
    hot("depthwise conv, NCHW, f32", "depthwise_rows", memory(128, 3),
        "conv input=f32:1x2x16x128 weight=f32:2x1x3x3 groups=2 padding_begin=1 padding_end=1"),
    // Likewise, for one.
    hot("max pooling, NCHW, f32", "pool_rows", memory(32, 3), "max_pool2d self=f32:1x2x16x128 kernel_size=3 stride=1 padding=1"),
    // One batch of four vectors of each tensor.
    hot("softmax, bf16", "softmax<", memory(128, 1), "softmax input=bf16:8x1024"),
    hot("softmax's gradient, bf16", "softmax_backward", memory(192, 1), "softmax_backward grad_output=bf16:8x1024 output=bf16:8x1024"),
    hot("layer norm, f32", "layer_norm", memory(128, 1), "normalization input=f32:8x1024 kind=layer gamma=f32:1024 beta=f32:1024"),
    hot("layer norm, bf16", "layer_norm", memory(128, 1), "normalization input=bf16:8x1024 kind=layer gamma=f32:1024 beta=f32:1024"),
    hot("sum of rows, bf16", "reduce_axes", memory(256, 4), "sum self=bf16:8x8192 dim=1"),
    // Two vectors of each tensor, and one.
    hot("addition, bf16", "map", memory(96, 1), "binary a=bf16:8192 b=bf16:8192 algorithm=add"),
    hot("embedding, bf16", "embedding", memory(32, 1), "embedding weight=bf16:50x512 indices=i64:8"),
];

impl HotKernel {
    /// Runs it on an emulated GPU with one multiprocessor. It is `None` if there is no emulator.
    pub fn launch(&self, long: usize, counts_traffic: bool) -> Option<Launched> {
        let (emulator, device) = super::emulator(Model { counts_traffic, ..Model::new(1) })?;
        let line = self.line.replace("{LONG}", &long.to_string());
        let case = Case::new(&registry().parse(&line, device).unwrap(), 0).unwrap().tame();
        let config = Config::new().with_implementation(0).with_tf32(self.label.ends_with("TF32"));
        case.tensors(registry()).unwrap().call(registry(), &Handle::new(), &config).unwrap();
        let launched =
            emulator.take_launched().into_iter().rfind(|launched| launched.name.starts_with(self.kernel));
        Some(launched.unwrap_or_else(|| panic!("{line} does not launch {}", self.kernel)))
    }
}
