//! Cases for `copy`: every pair of dtypes, and layouts that differ.

use polyop_handle::{DType, MAX_RANK, Result, TensorSpec};
use polyop_ops::{Problem, Registry, Schema};

use crate::{
    Case, Tensors,
    draw::Draw,
    family::{Family, Tolerance},
};

pub(crate) struct Copy;

impl Family for Copy {
    fn draw(&self, _: &Registry, _: &'static Schema, draw: &mut Draw) -> Result<String> {
        let (rank, elements) =
            (if draw.chance(0.7) { draw.between(2, 4) } else { draw.between(0, MAX_RANK) }, draw.elements());
        let mut shape = draw.shape(rank, elements / 2);
        if rank > 0 && draw.chance(0.02) {
            shape[draw.between(0, rank - 1)] = 0;
        }
        let from = if draw.chance(0.4) { draw.float() } else { draw.pick(DType::ALL) };
        let to = [from, from, draw.float(), draw.pick(DType::ALL)][draw.between(0, 3)];
        let [first, second] = [(); 2].map(|()| draw.chance(0.5));
        Ok(format!("input={} out={}", draw.input(from, &shape, first), draw.output(to, &shape, second)))
    }

    fn values(&self, _: &Registry, case: &Case, name: &str, spec: &TensorSpec) -> Result<Vec<f64>> {
        let mut draw = case.draw(name);
        let scale = if case.hostile { draw.pick(&[1.0, 1e-6, 100.0, 1e5, 1e12]) } else { 10.0 };
        let mut values: Vec<_> = (0..spec.len()).map(|_| scale * draw.noise()).collect();
        if case.hostile && draw.chance(0.5) {
            // Among them, ties of both 16-bit floats, and the edge of f16.
            let specials = [
                f64::NAN,
                f64::INFINITY,
                f64::NEG_INFINITY,
                0.0,
                2049.0,
                2051.0,
                257.0,
                259.0,
                65520.0,
                1e-40,
            ];
            draw.sprinkle(&mut values, &specials);
        }
        Ok(values)
    }

    fn tolerance(&self, _: &Registry, _: &Tensors, _: &str, _: &[f64]) -> Result<Tolerance> {
        Ok(Tolerance::Exact)
    }

    fn work(&self, _: &Problem) -> (Option<usize>, usize) {
        (None, 0)
    }
}
