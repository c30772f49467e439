//! Chooses how a product is computed, by an estimate of the cycles that each way would take.

use polyop_handle::TensorSpec;
use polyop_ops::products::{Digit, Product, Role};

use super::{
    bands::{Axis, Bands},
    block::even_size,
    finish::Results,
    lanes,
    matrix::{Matrices, Place, TRANSPOSING},
    packing::{Dense, Packing},
};

/// What jobs know of the vectors and the tensors.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub lanes: usize,
    /// The columns of the microkernel's panels.
    pub width: usize,
    /// Whether the microkernel takes two terms at once.
    pub has_pairs: bool,
    pub specs: &'a [Option<TensorSpec>],
}

#[derive(Clone, Debug)]
pub(super) enum Method {
    Blocks,
    Dots,
    /// With the distance between lanes of the left matrix.
    Lanes(isize),
    Bands(Bands),
}

/// A product, arranged for one [`Method`]. Vectors of sums lie along its columns.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub method: Method,
    /// Rows × depth, and columns × depth.
    pub left: Matrices,
    pub right: Matrices,
    pub results: Results,
    pub groups: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// The terms that are summed by themselves, and those of a part, which a task of its own sums. They settle the bits of the
    /// result, so they depend on the problem alone.
    pub block: usize,
    pub part: usize,
    pub packing: Packing,
    pub dense: Option<Dense>,
    pub has_pairs: bool,
    pub cycles: f64,
}

/// The most terms of the microkernel's block. A panel of them takes half of a first-level cache with AVX2.
const TERMS: usize = 256;

/// The most rows and columns of a tile, if the right matrix is packed and if it is not.
pub(super) const TILES: [[usize; 2]; 2] = [[72, 512], [192, 256]];

/// The cycles that a tile costs, however small.
const OVERHEAD: f64 = 1200.0;

/// The threads that a large product should be able to keep busy.
const THREADS: usize = 64;

impl Setting<'_> {
    pub(super) fn matrices(&self, product: &Product, role: Role, digits: [&[Digit]; 3]) -> Matrices {
        Matrices::new(product, self.specs, role, digits, [0, 1, 2].map(|axis| product.is_padded(axis)))
    }

    pub(super) fn results(&self, product: &Product, digits: [&[Digit]; 3]) -> Results {
        let [out, bias, residual] =
            [Role::Out, Role::Bias, Role::Residual].map(|role| self.matrices(product, role, digits));
        Results { out, bias, residual }
    }

    /// The cycles of the microkernel, where two multiply-adds or two loads start in a cycle, and the former take four.
    fn multiplying(&self, [rows, depth, columns]: [usize; 3]) -> f64 {
        let widest = if rows <= 3 { 8 / rows.min(2) } else { self.width / self.lanes };
        let vectors = columns.div_ceil(self.lanes);
        let (height, across) = (rows.div_ceil(rows.div_ceil(6)) as f64, vectors.min(widest) as f64);
        let each = (0.5 * height * across).max(0.6 * (height + across)).max(4.0) / (height * across);
        rows as f64 * vectors as f64 * (depth as f64 * each + 3.0)
    }

    /// Where to pack `len` lanes of `matrices`. Those of a few columns, or of a broadcast tensor, could take far more memory
    /// than the tensor does.
    fn packing(&self, matrices: &Matrices, len: usize, is_reused: bool) -> Packing {
        match self.spec(matrices).filter(|spec| len > 0 && len <= 2 * spec.extent().len() + 4096) {
            Some(spec) if spec.is_constant() => Packing::Constant,
            Some(_) if is_reused => Packing::Workspace,
            _ => Packing::None,
        }
    }

    pub(super) fn spec(&self, matrices: &Matrices) -> Option<TensorSpec> {
        matrices.tensor.and_then(|tensor| self.specs[tensor])
    }
}

impl Job {
    pub(super) fn new(product: &Product, setting: &Setting<'_>) -> Self {
        let leader = if product.tensors[Role::Left].is_some() { Role::Left } else { Role::Right };
        let groups = Digit::innermost_first(&product.groups, Role::Out);
        let [rows, depth] =
            [&product.rows, &product.depth].map(|digits| Digit::innermost_first(digits, leader));
        let plain = Self::arranged(product, setting, [&groups, &rows, &depth, &[product.column]]);
        if plain.depth == 0 {
            return plain.by_blocks(setting, false);
        }
        let swapped = plain.clone().swapped();
        let ways = [
            Some(plain.clone().by_blocks(setting, true)),
            Some(swapped.clone().by_blocks(setting, false)),
            plain.by_dots(setting),
            swapped.by_dots(setting),
            Self::by_lanes(product, setting, groups, [&rows, &depth]),
            Self::by_bands(product, setting),
        ];
        ways.into_iter()
            .flatten()
            .min_by(|a, b| a.cycles.total_cmp(&b.cycles))
            .expect("blocks take every product")
            .in_parts()
    }

    fn arranged(
        product: &Product,
        setting: &Setting<'_>,
        digits @ [groups, rows, depth, columns]: [&[Digit]; 4],
    ) -> Self {
        let [left, right] = [(Role::Left, rows), (Role::Right, columns)]
            .map(|(role, own)| setting.matrices(product, role, [groups, own, depth]));
        let results = setting.results(product, [groups, rows, columns]);
        let [groups, rows, depth, columns] = digits.map(Digit::count);
        let (method, packing, block, part) = (Method::Blocks, Packing::None, 1, depth.max(1));
        Self {
            method,
            left,
            right,
            results,
            groups,
            rows,
            columns,
            depth,
            block,
            part,
            packing,
            dense: None,
            has_pairs: false,
            cycles: 0.0,
        }
    }

    /// The transposed product.
    fn swapped(self) -> Self {
        Self {
            left: self.right,
            right: self.left,
            results: self.results.transposed(),
            rows: self.columns,
            columns: self.rows,
            ..self
        }
    }

    /// With the cycles of one group, less those of writing it.
    fn costing(self, method: Method, cycles: f64) -> Self {
        let writing = (self.rows * self.columns) as f64 * self.results.out.cost();
        Self { cycles: self.groups as f64 * (cycles + writing), method, ..self }
    }

    fn sizes(&self) -> [f64; 3] {
        [self.rows, self.depth, self.columns].map(|size| size as f64)
    }

    fn by_blocks(mut self, setting: &Setting<'_>, may_pack: bool) -> Self {
        self.has_pairs = setting.has_pairs;
        if may_pack {
            let is_reused = self.rows > 2 * TILES[1][0] && self.rows > self.depth / 4;
            self.packing = setting.packing(&self.right, self.packed_len(setting.width), is_reused);
        }
        // A block that the task gathers has to share the cache with where it comes from.
        let terms = if self.packing == Packing::None { 3 * TERMS / 4 } else { TERMS };
        self.block = even_size(self.depth, terms << usize::from(self.has_pairs), 16);
        let ([rows, depth, columns], tile) =
            (self.sizes(), TILES[usize::from(self.packing == Packing::None)]);
        let [down, across] = [self.rows.div_ceil(tile[0]) as f64, self.columns.div_ceil(tile[1]) as f64];
        let multiplying = setting.multiplying([self.rows, self.folded(self.depth), self.columns]);
        let left = if self.left_in_place().is_some() { 0.12 } else { self.left.cost() };
        let gathering = self.right.rows.cost().min(self.right.columns.cost() + TRANSPOSING);
        let right = match self.packing {
            Packing::None => gathering * down,
            Packing::Workspace => gathering + 0.3,
            Packing::Constant => 0.1 * down,
        };
        let cycles =
            multiplying + depth * (rows * left * across + columns * right) + OVERHEAD * down * across;
        self.costing(Method::Blocks, cycles)
    }

    fn by_dots(mut self, setting: &Setting<'_>) -> Option<Self> {
        let ([rows, depth, columns], terms) = (self.sizes(), &self.right.columns);
        let is_straight = self.right.bounds.is_none() && terms.is_contiguous();
        self.block = even_size(self.depth, if is_straight { 4096 } else { 1024 }, 16);
        let reading = depth * if is_straight { 0.05 } else { terms.cost() };
        let dots =
            self.columns.next_multiple_of(4) as f64 * rows * (0.7 * depth / setting.lanes as f64 + 30.0);
        let cycles =
            dots + columns * reading + rows * depth * self.left.cost() * (columns / 256.0).ceil() + OVERHEAD;
        (self.rows <= 8).then(|| self.costing(Method::Dots, cycles))
    }

    fn by_lanes(
        product: &Product,
        setting: &Setting<'_>,
        mut groups: Vec<Digit>,
        [rows, terms]: [&[Digit]; 2],
    ) -> Option<Self> {
        let largest = (0..groups.len())
            .filter(|&at| groups[at].strides[Role::Left] >= 0)
            .max_by_key(|&at| groups[at].size)?;
        let lanes = std::mem::replace(&mut groups[largest], Digit::UNIT);
        groups.insert(0, product.column);
        let mut job = Self::arranged(product, setting, [&groups, rows, terms, &[lanes]]);
        job.block = lanes::TERMS;
        let ([rows, depth, columns], stride) = (job.sizes(), lanes.strides[Role::Left]);
        let each = match stride {
            1 => 1.0,
            ..32 => 1.5 * setting.lanes as f64,
            _ => 3.0 * setting.lanes as f64,
        };
        let gathering = job.right.rows.cost().min(job.right.columns.cost() + TRANSPOSING);
        let dense = Dense(
            setting.matrices(product, Role::Right, [&[], &[terms, &groups].concat(), &[lanes]]),
            [job.groups * job.depth, job.columns],
        );
        job.dense = Some(dense);
        let is_reused = job.depth <= 256 && job.rows >= 64;
        job.packing = if job.lanes_in_place() {
            Packing::None
        } else {
            setting.packing(&job.right, job.packed_len(1), is_reused)
        };
        let gathering =
            if job.lanes_in_place() || job.packing == Packing::Constant { 0.05 } else { gathering };
        let cycles = depth
            * (rows * (job.columns.div_ceil(setting.lanes) as f64 * each + 2.0) + columns * gathering)
            + OVERHEAD;
        Some(job.costing(Method::Lanes(stride), cycles))
    }

    fn by_bands(product: &Product, setting: &Setting<'_>) -> Option<Self> {
        let (axes, [batch, front, height, width]) =
            ([Axis::of(product, 1)?, Axis::of(product, 2)?], product.rows);
        // Very long rows are planes of their own.
        let (rows, height) = if width.size > 1024 { (height, Digit::UNIT) } else { (Digit::UNIT, height) };
        let groups = [&[rows, front], &product.groups[..], &[batch]].concat();
        let terms: Vec<_> = product.depth.iter().rev().copied().collect();
        let mut job =
            Self::arranged(product, setting, [&groups, &[width, height], &terms, &[product.column]])
                .swapped();
        let filters = [&[product.column], &product.groups[..]].concat();
        job.dense = Some(Dense(
            setting.matrices(product, Role::Right, [&[], &filters, &terms]),
            [Digit::count(&filters), job.depth],
        ));
        job.packing = Some(setting.packing(&job.left, job.packed_len(1), true))
            .filter(|&packing| packing != Packing::None)?;

        // A band may reach further than any window does.
        let padded = |digits| Matrices::new(product, setting.specs, Role::Left, digits, [true; 3]);
        let steps = [1, 2].map(|axis| Place {
            offset: product.bounds[axis].stride,
            position: std::array::from_fn(|at| (at == axis).into()),
        });
        let [down, across] = [0, 1].map(|at| {
            let Place { offset, position } = steps[at].times(axes[at].stride);
            [Digit { size: usize::MAX >> 32, strides: [offset, 0, 0, 0, 0], steps: position }]
        });
        job.left = padded([&groups, &down, &across]);
        let (sources, filters) =
            (padded([&[], &terms[2..], &[]]).rows, [rows.size * front.size, Digit::count(&product.groups)]);
        let bands = Bands { axes, steps, width: width.size, sources, filters };
        let (taps, [most_rows, most_pixels]) = (bands.taps(), job.band_tile());
        job.block = even_size(job.depth, TERMS, taps);

        let pixels = even_size(job.columns, most_pixels, if height.size > 1 { width.size } else { 1 });
        let (band, sources) = (bands.band(pixels), (job.depth / taps) as f64);
        let along = job.left.columns.cost() + 25.0 / band.input[1] as f64;
        let gathering = band.len() as f64 * sources * along.min(bands.sources.cost() + TRANSPOSING)
            + band.remainders as f64 * OVERHEAD / 4.0;
        let closing = if band.sums() > pixels {
            (job.rows * pixels) as f64 * (0.2 + 8.0 / width.size as f64)
        } else {
            0.0
        };
        let tile = setting.multiplying([job.rows, job.depth, band.sums()])
            + (gathering + OVERHEAD) * job.rows.div_ceil(most_rows) as f64;
        let packing =
            if job.packing == Packing::Workspace { job.dense.as_ref()?.0.cost() + 0.3 } else { 0.1 };
        let cycles = (tile + closing) * job.columns.div_ceil(pixels) as f64
            + packing * job.packed_len(1) as f64 / job.groups as f64;
        Some(job.costing(Method::Bands(bands), cycles))
    }

    /// The most filters and pixels of a tile of [`Method::Bands`].
    pub(super) fn band_tile(&self) -> [usize; 2] {
        [192, (32768 / self.rows).clamp(256, 4096)]
    }

    /// Cuts long sums where there are too few results to share out.
    fn in_parts(mut self) -> Self {
        let (tiles, least) = match self.method {
            Method::Blocks => (self.rows.div_ceil(96) * self.columns.div_ceil(64), 2048),
            Method::Dots => (self.columns.div_ceil(16), 16384),
            Method::Lanes(_) => (self.rows.div_ceil(16) * self.columns.div_ceil(64), 1024),
            Method::Bands(_) => return self,
        };
        let parts = THREADS.div_ceil(self.groups * tiles).min(self.depth / least).max(1);
        self.part = self.depth.div_ceil(parts).next_multiple_of(self.block);
        self
    }

    pub(super) fn parts(&self) -> usize {
        self.depth.div_ceil(self.part).max(1)
    }

    /// The lanes for the sums of the parts.
    pub(super) fn partial_len(&self) -> usize {
        if self.parts() > 1 { self.groups * self.rows * self.columns * self.parts() } else { 0 }
    }
}
