//! A device's limits, and the vectorizations that they allow.

use polyop_handle::{DType, Error, Result, TensorSpec};

use crate::kernel::Vectorization;

/// The widest load or store of one thread.
const VECTOR_BYTES: usize = 16;

/// A device, as plans see it.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// How many blocks of 256 threads keep all its multiprocessors busy.
    pub resident_blocks: usize,
    /// The most elements in a thread's vector: 4 or 8.
    pub max_lanes: usize,
    /// Whether it has f64 and 64-bit indices.
    pub has_64_bits: bool,
    /// The first index for which kernels use 64 bits: [`Self::FIRST_WIDE_INDEX`], or less to test them on small tensors.
    pub first_wide_index: usize,
    /// The most bytes that one tensor of a kernel may span.
    pub max_tensor_bytes: usize,
    /// The most iterations that all loops of one thread may make together.
    pub max_iterations: usize,
    /// The most dynamic shared memory that a block may ask for.
    pub max_shared_bytes: usize,
    /// Whether it has the tensor cores of NVIDIA's Ampere, with the `cp.async` and `ldmatrix` that feed them.
    pub has_tensor_cores: bool,
    /// Whether it runs `pipelined_gemm`, which in CUDA needs `cp.async`.
    pub has_pipelined_gemm: bool,
}

impl Machine {
    /// The first index that needs 64 bits. The margin lets a kernel step past the end, and take signed offsets.
    pub const FIRST_WIDE_INDEX: usize = (1 << 31) - (1 << 24);

    /// Refuses a named tensor whose dtype or size the device can't take.
    pub fn check_tensors(self, tensors: &[(&str, &TensorSpec)]) -> Result<Self> {
        for &(name, tensor) in tensors {
            let device = tensor.device();
            if tensor.dtype() == DType::F64 && !self.has_64_bits {
                return Err(Error::unsupported(name, format_args!("is f64, which {device} lacks")));
            }
            let (bytes, most) = (tensor.extent_in_bytes().len(), self.max_tensor_bytes);
            if bytes > most {
                let complaint =
                    format_args!("spans {bytes} bytes, but the most that {device} binds is {most}");
                return Err(Error::unsupported(name, complaint));
            }
        }
        Ok(self)
    }

    /// The vector lengths that `dtype` can have, the longest first.
    fn lane_counts(&self, dtype: DType) -> impl Iterator<Item = usize> {
        let fits =
            move |&lanes: &usize| lanes <= self.max_lanes && lanes * dtype.size_in_bytes() <= VECTOR_BYTES;
        [8, 4, 1].into_iter().filter(fits)
    }

    /// The longest vectors that divide `run` contiguous elements, for a kernel whose indices stay below `index_bound`.
    pub fn vectorization(&self, dtype: DType, run: usize, index_bound: usize) -> Result<Vectorization> {
        let wide_indices = index_bound >= self.first_wide_index;
        if wide_indices && !self.has_64_bits {
            let limit = self.first_wide_index;
            let complaint =
                format_args!("needs indices up to {index_bound}, but this device has them below {limit}");
            return Err(Error::unsupported("the problem", complaint));
        }
        // Kernels with 64-bit indices are rare, so they are compiled for single elements only.
        let lanes =
            self.lane_counts(dtype).find(|&lanes| !wide_indices && run.is_multiple_of(lanes)).unwrap_or(1);
        Ok(Vectorization { dtype, lanes, vector_access: lanes > 1, wide_indices })
    }

    /// The vectorizations of `dtype` with several lanes, the longest first. There are none if indices need 64 bits.
    pub(crate) fn vectors(&self, dtype: DType, index_bound: usize) -> impl Iterator<Item = Vectorization> {
        let exists = move |&lanes: &usize| lanes > 1 && index_bound < self.first_wide_index;
        let of_lanes = move |lanes| Vectorization { dtype, lanes, vector_access: true, wide_indices: false };
        self.lane_counts(dtype).filter(exists).map(of_lanes)
    }

    /// Everything that [`Self::vectors`] gives for the floats, with and without vector accesses.
    pub(crate) fn float_vectors(&self) -> impl Iterator<Item = Vectorization> + use<> {
        self.vectorizations(DType::FLOATS).into_iter().filter(|vectorization| vectorization.lanes > 1)
    }

    /// Whether no vector of its dtype is longer.
    pub(crate) fn is_longest(&self, vectorization: Vectorization) -> bool {
        self.lane_counts(vectorization.dtype).next() == Some(vectorization.lanes)
    }

    /// Everything that [`Self::vectorization`] gives for `dtypes`, with and without vector accesses.
    pub fn vectorizations(&self, dtypes: &[DType]) -> Vec<Vectorization> {
        let mut all = Vec::new();
        for &dtype in dtypes.iter().filter(|&&dtype| self.has_64_bits || dtype != DType::F64) {
            let problems = self.lane_counts(dtype).map(|run| (run, 0)).chain([(1, Self::FIRST_WIDE_INDEX)]);
            for vectorization in
                problems.filter_map(|(run, bound)| self.vectorization(dtype, run, bound).ok())
            {
                all.extend([vectorization, Vectorization { vector_access: false, ..vectorization }]);
            }
        }
        all.dedup();
        all
    }

    /// Those of [`Self::vectorizations`] that have one lane, for the floats.
    pub(crate) fn scalar_vectorizations(&self) -> impl Iterator<Item = Vectorization> {
        self.single_lanes(DType::FLOATS)
    }

    /// The same for any `dtypes`.
    pub(crate) fn single_lanes(&self, dtypes: &[DType]) -> impl Iterator<Item = Vectorization> + use<> {
        self.vectorizations(dtypes).into_iter().filter(|vectorization| vectorization.lanes == 1)
    }
}
