//! Softmax of long contiguous rows, which a block keeps in dynamic shared memory. The shared plan reads each row twice, since
//! WebGPU has too little of that memory, and fixes its size when a shader is compiled.

use polyop_gpu::{Gpu, Kernel, Launch, LaunchConfig, Machine, Variant, kernel, parameters, patterns::Teams};
use polyop_handle::{Config, DType, Error, Result};
use polyop_ops::{
    AxisSplit, Context, Operator,
    ops::{Softmax, softmax},
    softmax::arrange,
};

use crate::Cuda;

/// Its index among the implementations of softmax.
pub(super) const INDEX: u32 = 1;

/// The block sizes. The larger one is taken where each of its threads has at least [`MIN_VECTORS_PER_THREAD`].
const SMALL_BLOCK: usize = 128;
const LARGE_BLOCK: usize = 512;
const MIN_VECTORS_PER_THREAD: usize = 4;

/// A shorter row is still in L1 when the shared plan reads it again.
const MIN_ROW_BYTES: usize = 8 << 10;

/// A longer row would leave room for only one block on a multiprocessor, which then idles at each barrier.
const MAX_ROW_BYTES: usize = 64 << 10;

parameters! {
    /// One team is the whole block, and a row has `vectors` vectors.
    struct BlockSoftmaxParams {
        teams: Teams,
        vectors: usize,
        is_log: bool,
    }
}

kernel! {
    /// A block has one row.
    mod block_softmax in softmax {
        params: BlockSoftmaxParams,
        tensors { x: In<Vectors>, y: Out<Vectors>, }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let both = |vectorization| {
        [SMALL_BLOCK, LARGE_BLOCK]
            .map(|threads| Variant { threads, ..block_softmax::Kernel { vectorization }.variant() })
    };
    machine.vectorizations(DType::FLOATS).into_iter().flat_map(both).collect()
}

pub(super) struct BlockSoftmax(Launch<Cuda, block_softmax::Kernel>);

impl Operator<Softmax> for BlockSoftmax {
    fn make(problem: &mut softmax::Problem, config: &Config) -> Result<Self> {
        let AxisSplit { outer: rows, length, inner } =
            arrange(problem.axis, &mut [&mut problem.input, &mut problem.out])?;
        let (input, machine) = (&problem.input, Cuda::machine(problem.input.device())?);
        let row_bytes = length * input.dtype().size_in_bytes();
        let fits = inner == 1 && row_bytes <= MAX_ROW_BYTES.min(machine.max_shared_bytes);
        // With few rows, the shared plan fills the device better, because it splits them.
        let pays = row_bytes >= MIN_ROW_BYTES && rows >= machine.resident_blocks / 4;
        if !(fits && (pays || config.implementation() == Some(INDEX))) {
            return Err(Error::unsupported(
                input.name(),
                "does not have many contiguous rows that fit shared memory",
            ));
        }
        let vectorization = machine.vectorization(input.dtype(), length, input.len())?;
        let vectors = length / vectorization.lanes;
        let threads = if vectors >= LARGE_BLOCK * MIN_VECTORS_PER_THREAD { LARGE_BLOCK } else { SMALL_BLOCK };
        let params = BlockSoftmaxParams { teams: Teams::whole_block(threads), vectors, is_log: problem.log };
        let config = LaunchConfig { shared_bytes: row_bytes, ..LaunchConfig::new(rows, threads) };
        Launch::with_config(input.device(), block_softmax::Kernel { vectorization }, config, &params)
            .map(Self)
    }

    fn call(&self, operands: softmax::Operands<'_>, context: Context<'_>) -> Result<()> {
        let y = operands.out.view();
        self.0.run(context.stream, &block_softmax::Arguments { x: operands.input.unwrap_or(y), y })
    }
}
