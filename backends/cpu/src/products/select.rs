//! Chooses how to compute a problem: an algorithm for each of its products, and which inputs to stage as NHWC first. Each choice is
//! the candidate with the lowest estimated cycles.

use polyop_handle::{DType, Element, Error, Isa, Result, TensorSpec};
use polyop_ops::products::{Mode, PerRole, Product, ProductList, Role, TensorId};

use super::{
    algorithms::{
        Algorithm, AnyAlgorithm, CompactBatch, CompactView, DepthwiseNchw, DepthwiseNhwc, DirectNchw,
        EmptySum, Gemv, ImplicitGemm, KindOfB, NchwView, Winograd, WinogradWeightGradient,
    },
    input_tile::ByIndex,
    planning::{ModeOrder, Planning},
    prepack::PackedIn,
    tuning::{MIN_STAGED_ELEMENTS, STAGING_CYCLES, SimdShape, UNCACHED_STAGING_CYCLES, WINOGRAD_MARGIN},
};
use crate::{
    caches::exceeds_llc,
    gemm::nr,
    simd::{self, SimdKernel, Vector},
};

/// The part that Winograd's convolution plays in a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WinogradUse {
    Never,
    /// The plan is declined unless it wins for some product. Transformed weights that are no constant must be smaller than the product's
    /// tensors, or than `spare_bytes`.
    WhereItWins {
        spare_bytes: usize,
    },
    /// The plan is declined unless it takes some product.
    Always,
}

/// One product with its algorithm.
pub(super) struct Step {
    pub algorithm: AnyAlgorithm,
    pub tensors: PerRole<Option<TensorId>>,
    /// What runs in its place if the algorithm refuses the values of the weights.
    pub fallback: Vec<Step>,
}

impl Step {
    fn new(product: &Product, algorithm: AnyAlgorithm) -> Self {
        Self { algorithm, tensors: product.tensors, fallback: Vec::new() }
    }

    /// The accumulators at the start of the workspace that hold its packed weights.
    pub(super) fn packed_in_workspace(&self) -> usize {
        let prepack = self.algorithm.prepack().filter(|prepack| prepack.place == PackedIn::Workspace);
        prepack.map_or(0, |prepack| prepack.len)
    }

    fn workspace_len(&self) -> usize {
        let own = self.packed_in_workspace().saturating_add(self.algorithm.workspace_len());
        self.fallback.iter().map(Self::workspace_len).fold(own, usize::max)
    }

    fn heap_size(&self) -> usize {
        size_of::<Self>()
            + self.algorithm.heap_size()
            + self.fallback.iter().map(Self::heap_size).sum::<usize>()
    }
}

fn cycles_of(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.algorithm.cycles()).sum()
}

/// The quickest algorithm for one product, apart from Winograd's.
fn quickest_direct(planning: &Planning<'_>) -> AnyAlgorithm {
    let product = planning.product;
    let is_empty = product.size().k == 0;
    // M and K run through the operand that is most costly to read in the order of its memory.
    let leader = match product.tensors[Role::A] {
        _ if is_empty => Role::Out,
        Some(_) => Role::A,
        None => Role::B,
    };
    let batch = Mode::innermost_first(&product.batch, Role::Out);
    let [m, k] = [product.m, product.k].map(|group| Mode::innermost_first(&group.modes(), leader));
    let order = ModeOrder { batch: &batch, m: &m, n: &[product.n], k: &k };
    if is_empty {
        return EmptySum::new(planning, planning.view(order)).into();
    }

    let mut candidates = gemm_candidates(planning, order);
    // A weight that is packed at each call may take longer to copy than the input does.
    let k_by_b = Mode::innermost_first(&product.k.modes(), Role::B);
    if k_by_b != k && planning.spec(Role::B).is_some_and(|spec| !spec.is_constant()) {
        candidates.extend(gemm_candidates(planning, ModeOrder { k: &k_by_b, ..order }));
    }
    // Products of the batch that share their A, such as the phases of a deconvolution, can be more columns of one product.
    let (sharing, others): (Vec<_>, Vec<_>) = batch.iter().partition(|mode| mode.shares_a());
    if (1..=3).contains(&sharing.len()) {
        let n = Mode::innermost_first(&[&sharing[..], order.n].concat(), Role::Out);
        candidates.extend(gemm_candidates(planning, ModeOrder { batch: &others, n: &n, ..order }));
    }
    // Of the next two pairs, the depthwise kernel is a quicker special case of the other.
    candidates.extend(CompactView::new(planning, order).and_then(|view| {
        match DepthwiseNhwc::new(planning, &view) {
            Some(depthwise) => Some(depthwise.into()),
            None => CompactBatch::new(planning, &view).map(AnyAlgorithm::from),
        }
    }));
    candidates.extend(NchwView::new(planning).map(|view| match DepthwiseNchw::takes(&view) {
        true => AnyAlgorithm::from(DepthwiseNchw::new(planning, view)),
        false => DirectNchw::new(planning, view).into(),
    }));
    let quickest = candidates.into_iter().min_by(|a, b| a.cycles().total_cmp(&b.cycles()));
    quickest.expect("the implicit GEMM takes every product")
}

/// The GEMM and the GEMV, each with its vectors along either side of the result.
fn gemm_candidates(planning: &Planning<'_>, order: ModeOrder<'_>) -> Vec<AnyAlgorithm> {
    let view = planning.view(order);
    let transposed = view.clone().transposed();
    let gemms = [
        ImplicitGemm::with_input_tile(planning, view.clone(), ByIndex { m: order.m, k: order.k }),
        Some(ImplicitGemm::new(planning, view.clone(), KindOfB::Weight)),
        Some(ImplicitGemm::new(planning, transposed.clone(), KindOfB::Activation)),
    ];
    let gemvs = [view, transposed].map(|view| Gemv::new(planning, view));
    let gemms = gemms.into_iter().flatten().map(AnyAlgorithm::from);
    gemms.chain(gemvs.into_iter().flatten().map(AnyAlgorithm::from)).collect()
}

/// The product as a whole, or in pieces that leave out most of its padding if those are quicker.
fn direct_steps(planning: &Planning<'_>) -> Vec<Step> {
    let step = |product: &Product| Step::new(product, quickest_direct(&Planning { product, ..*planning }));
    let whole = vec![step(planning.product)];
    let pieces = planning.product.trimmed().map(|pieces| Vec::from_iter(pieces.iter().map(step)));
    pieces.filter(|pieces| cycles_of(pieces) < cycles_of(&whole)).unwrap_or(whole)
}

/// The steps of one problem.
pub(super) struct Selection {
    pub steps: Vec<Step>,
    pub accumulator: DType,
    /// The bytes of A, B and the result in the largest product. A workspace that only saves time must stay below them.
    pub traffic: usize,
}

impl Selection {
    /// Also chooses which inputs to stage as NHWC, whose windows are read in much longer runs. `lower` gives the problem's products
    /// with those tensors staged.
    pub(super) fn with_staging(
        lower: &dyn Fn(&[TensorId]) -> Result<ProductList>,
        isa: Isa,
        winograd: WinogradUse,
    ) -> Result<(Self, &'static [TensorId])> {
        use TensorId::{GradOutput, Input};
        let unstaged = lower(&[])?;
        let simd = simd_shape(isa, unstaged.dtype);
        let worth_staging = |&id: &TensorId| {
            let has_windows = |product: &Product| {
                product.tensors[Role::A] == Some(id)
                    && product.k.spatial.iter().any(|taps| taps.steps != [0; 3])
            };
            let spec = unstaged.tensors[id]?.spec;
            (unstaged.products.iter().any(has_windows) && !spec.is_channels_last()).then_some(spec)
        };
        let mut best = Self::new(&unstaged, simd, winograd)?;
        let mut best_cycles = cycles_of(&best.steps);
        let mut best_staged: &[TensorId] = &[];
        for staged in [&[GradOutput][..], &[Input], &[GradOutput, Input]] {
            let Some(specs) = staged.iter().map(worth_staging).collect::<Option<Vec<_>>>() else { continue };
            let Ok(candidate) = Self::new(&lower(staged)?, simd, winograd) else { continue };
            let cycles = cycles_of(&candidate.steps) + specs.iter().map(staging_cycles).sum::<f64>();
            let staged_bytes = specs.iter().map(TensorSpec::size_in_bytes).sum();
            if cycles < best_cycles
                && candidate.workspace_bytes().saturating_add(staged_bytes) < candidate.traffic
            {
                (best, best_cycles, best_staged) = (candidate, cycles, staged);
            }
        }
        Ok((best, best_staged))
    }

    fn new(list: &ProductList, simd: SimdShape, winograd: WinogradUse) -> Result<Self> {
        let accumulator = list.dtype.accumulator();
        let plannings =
            || list.products.iter().map(|product| Planning { product, tensors: &list.tensors, simd });
        let traffic = plannings().map(|planning| traffic_of(&planning)).max().unwrap_or(0);

        let mut steps = Vec::new();
        for planning in plannings() {
            let direct = direct_steps(&planning);
            let wins = |plan: &AnyAlgorithm| {
                let WinogradUse::WhereItWins { spare_bytes } = winograd else { return true };
                let in_workspace = plan.prepack().filter(|weights| weights.place == PackedIn::Workspace);
                let bytes =
                    in_workspace.map_or(0, |weights| weights.len).saturating_mul(accumulator.size_in_bytes());
                bytes < traffic.max(spare_bytes) && plan.cycles() < WINOGRAD_MARGIN * cycles_of(&direct)
            };
            // A weight's gradient may have the shape of a forward 3 × 3 convolution, but takes only its own, more accurate algorithm.
            let plan = match planning.product.tensors[Role::Out] {
                _ if winograd == WinogradUse::Never => None,
                Some(TensorId::Out) => Winograd::new(&planning).map(AnyAlgorithm::from),
                Some(TensorId::GradWeight) => WinogradWeightGradient::new(&planning).map(AnyAlgorithm::from),
                _ => None,
            };
            match plan.filter(wins) {
                Some(plan) => {
                    let fallback = if plan.prepack().is_some() { direct } else { Vec::new() };
                    steps.push(Step { fallback, ..Step::new(planning.product, plan) });
                }
                None => steps.extend(direct),
            }
        }
        let has_winograd = steps.iter().any(|step| {
            matches!(step.algorithm, AnyAlgorithm::Winograd(_) | AnyAlgorithm::WinogradWeightGradient(_))
        });
        if winograd != WinogradUse::Never && !has_winograd {
            let complaint = "takes 3 × 3 kernels of stride and dilation 1, over at most 2048 channels";
            return Err(Error::unsupported("Winograd", complaint));
        }
        Ok(Self { steps, accumulator, traffic })
    }

    /// For the one product of a pointwise convolution, whose A goes through a prologue.
    pub(super) fn with_prologue(list: &ProductList, isa: Isa) -> Self {
        let product = &list.products[0];
        let planning = Planning { product, tensors: &list.tensors, simd: simd_shape(isa, list.dtype) };
        let [images, depth, height, width] = product.m.modes();
        let order = ModeOrder {
            batch: &[],
            m: &[width, height, depth, images],
            n: &[product.n],
            k: &[product.k.plain],
        };
        let gemm = ImplicitGemm::with_prologue(&planning, planning.view(order));
        Self {
            steps: vec![Step::new(product, gemm.into())],
            accumulator: list.dtype,
            traffic: traffic_of(&planning),
        }
    }

    pub(super) fn heap_size(&self) -> usize {
        self.steps.iter().map(Step::heap_size).sum()
    }

    pub(super) fn workspace_bytes(&self) -> usize {
        let len = self.steps.iter().map(Step::workspace_len).max().unwrap_or(0);
        len.saturating_mul(self.accumulator.size_in_bytes())
    }
}

/// The bytes of a product's A, B and result.
fn traffic_of(planning: &Planning<'_>) -> usize {
    let specs = [Role::A, Role::B, Role::Out].into_iter().filter_map(|role| planning.spec(role));
    specs.map(|spec| spec.extent_in_bytes().len()).sum()
}

fn staging_cycles(spec: &TensorSpec) -> f64 {
    // The tensor and its copy in f32, with as much again for the product's other tensors.
    let is_uncached = exceeds_llc(16 * spec.len());
    spec.len().max(MIN_STAGED_ELEMENTS) as f64
        * if is_uncached { UNCACHED_STAGING_CYCLES } else { STAGING_CYCLES }
}

/// The kernels at `isa` for a caller's tensors of `dtype`.
fn simd_shape(isa: Isa, dtype: DType) -> SimdShape {
    struct Describe {
        wants_vnni: bool,
    }

    impl SimdKernel for Describe {
        type Output = SimdShape;

        fn run<V: Vector, T: Element>(self) -> SimdShape {
            SimdShape {
                lanes: V::LANES,
                nr: nr::<V>(),
                is_native: V::NATIVE,
                uses_vnni: V::HAS_BF16_DOT && self.wants_vnni,
            }
        }
    }
    let wants_vnni = dtype == DType::BF16 && simd::has_bf16_dot(isa);
    simd::dispatch(isa, dtype.accumulator(), Describe { wants_vnni })
}

#[cfg(test)]
mod tests {
    use polyop_handle::Device;
    use polyop_ops::{Registry, ops, products::AsProducts};

    use super::*;

    const AVX2: SimdShape = SimdShape { lanes: 8, nr: 16, is_native: true, uses_vnni: false };
    const AVX512: SimdShape = SimdShape { lanes: 16, nr: 64, is_native: true, uses_vnni: false };

    fn select<T: AsProducts>(arguments: &str, simd: SimdShape, winograd: WinogradUse) -> Result<Selection> {
        let problem =
            Registry::new(Vec::new()).parse(&format!("{} {arguments}", T::NAME), Device::Cpu)?.completed()?;
        let mut problem = T::typed(problem.arguments().to_vec());
        Selection::new(&T::products(&mut problem, |_, _| {})?, simd, winograd)
    }

    /// Asserts the algorithms of a problem's steps, at both widths.
    macro_rules! assert_selects {
        ($Op:ident $arguments:literal => $($Algorithm:ident),+) => {
            for simd in [AVX2, AVX512] {
                let steps = select::<ops::$Op>($arguments, simd, WinogradUse::Never).unwrap().steps;
                let algorithms: Vec<_> = steps.iter().map(|step| &step.algorithm).collect();
                assert!(matches!(algorithms[..], [$(AnyAlgorithm::$Algorithm(_)),+]), "{simd:?}: {algorithms:?}");
            }
        };
    }

    #[test]
    fn matrices_get_a_gemm_and_one_row_against_a_plain_weight_a_gemv() {
        assert_selects!(Gemm "a=f32:512x512 b=f32:512x512" => ImplicitGemm);
        assert_selects!(Gemm "a=f32:1x4096 b=f32:4096x4096 trans_b=true" => Gemv);
    }

    #[test]
    fn a_batch_of_tiny_matrices_has_one_in_each_lane() {
        assert_selects!(Gemm "a=f32:4096x3x3 b=f32:4096x3x3" => CompactBatch);
    }

    #[test]
    fn depthwise_convolutions_get_the_kernel_of_their_layout() {
        assert_selects!(Conv "input=f32:1x96x56x56 weight=f32:96x1x3x3 padding_begin=1 padding_end=1 groups=96" => DepthwiseNchw);
        assert_selects!(Conv "input=f32:1x96x56x56 weight=f32:96x1x3x3 strides=2 groups=96" => DirectNchw);
        assert_selects!(Conv "input=f32:1x96x56x56:channels_last weight=f32:96x1x3x3 strides=2 groups=96" => DepthwiseNhwc);
        assert_selects!(Conv "input=f32:1x96x56x56:channels_last weight=f32:96x1x9x9 groups=96" => CompactBatch);
    }

    #[test]
    fn pixels_that_no_tap_reaches_get_only_an_epilogue() {
        assert_selects!(Deconv "input=f32:1x64x28x28:channels_last weight=f32:64x64x1x1 strides=2" => EmptySum, ImplicitGemm);
    }

    #[test]
    fn k_is_split_only_where_the_result_has_few_tiles() {
        let workspace = |arguments| {
            select::<ops::Gemm>(arguments, AVX2, WinogradUse::Never).unwrap().steps[0]
                .algorithm
                .workspace_len()
        };
        assert!(workspace("a=f32:64x100000 b=f32:100000x64") >= 2 * 64 * 64);
        assert_eq!(workspace("a=f32:2048x100000 b=f32:100000x2048"), 0);
    }

    #[test]
    fn winograd_wins_with_many_channels_and_declines_few_unless_it_is_demanded() {
        let wide = "input=f32:1x128x28x28:channels_last weight=f32:128x128x3x3:constant";
        let narrow = "input=f32:1x1x28x28 weight=f32:1x1x3x3:constant";
        for simd in [AVX2, AVX512] {
            let steps =
                select::<ops::Conv>(wide, simd, WinogradUse::WhereItWins { spare_bytes: 0 }).unwrap().steps;
            assert!(matches!(steps[0].algorithm, AnyAlgorithm::Winograd(_)) && !steps[0].fallback.is_empty());
            assert!(select::<ops::Conv>(narrow, simd, WinogradUse::WhereItWins { spare_bytes: 0 }).is_err());
            assert!(select::<ops::Conv>(narrow, simd, WinogradUse::Always).is_ok());
        }
    }

    #[test]
    fn a_weights_gradient_takes_winograd_only_if_every_tap_meets_many_pixels() {
        let algorithm = |plane: &str| {
            let map = format!("f32:8x64x{plane}:channels_last");
            let arguments = format!(
                "grad_output={map} input={map} weight=f32:64x64x3x3 padding_begin=1 padding_end=1 output_mask=false,true,false"
            );
            select::<ops::ConvBackward>(&arguments, AVX2, WinogradUse::Always)
                .map(|mut it| it.steps.remove(0).algorithm)
        };
        assert!(matches!(algorithm("28x28"), Ok(AnyAlgorithm::WinogradWeightGradient(_))));
        assert!(algorithm("3x3").is_err() && algorithm("1x1000").is_err());
    }
}
