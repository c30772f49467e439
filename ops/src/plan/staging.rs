//! The one adaptor between the layouts that callers have and those that kernels take.

use polyop_handle::{Result, ensure};

use super::Planner;
use crate::{Argument, Op, Operand, Schema, ops::Copy};

impl Planner<'_> {
    /// Adds a core's kernel, with a `copy` before or after it for each operand that it can't take as it is. It can take none
    /// that spans more than `max_bytes`.
    pub(super) fn add_staged(
        &mut self,
        schema: &'static Schema,
        mut arguments: Vec<Argument>,
        max_bytes: usize,
    ) -> Result<()> {
        // Only `copy` takes misaligned operands. Any other implementation is shown a dense, aligned stand-in, which is then staged.
        let mut shown = arguments.clone();
        for operand in shown.iter_mut().flat_map(Argument::operands_mut) {
            operand.required = None;
            if (!operand.is_aligned() || operand.extent_in_bytes().len() > max_bytes)
                && schema != Copy::schema()
            {
                operand.spec =
                    operand.with_aligned(true).with_constant(false).with_layout(operand.to_dense());
                // Its place is not that of these elements, so it must never be bound.
                operand.plan = 0;
            }
        }
        let (kernel, answered) = self.choose(schema, &shown)?;

        let (mut afterwards, mut overwritable) = (Vec::new(), Vec::<(usize, Operand)>::new());
        for (position, parameter) in schema.parameters.iter().enumerate() {
            let requests = shown[position].operands().iter().zip(answered[position].operands());
            for (operand, (shown, answered)) in arguments[position].operands_mut().iter_mut().zip(requests) {
                let wanted = Operand { required: answered.required, ..*shown }.as_required();
                ensure!(
                    !operand.is_present() || answered.can_be_staged(),
                    operand.name,
                    "can't be staged in a layout that is not dense or has another shape"
                );
                if wanted == operand.spec || !operand.is_present() {
                    continue;
                }
                ensure!(
                    schema != Copy::schema(),
                    operand.name,
                    "can't be staged for the operator that stages"
                );
                // A result can replace its input in the workspace, whether or not the caller's call is in place.
                let reused = overwritable
                    .iter()
                    .find(|(result, input)| *result == position && input.spec == wanted)
                    .map(|it| it.1);
                let staged = reused
                    .map_or_else(|| self.temporary(operand.name, wanted.dtype(), *wanted.layout()), Ok)?;
                overwritable.extend(parameter.overwritten_by().map(|result| (result, staged)));
                if !parameter.is_result() {
                    self.copy(*operand, staged)?;
                }
                if parameter.writes(operand) {
                    afterwards.push((staged, *operand));
                }
                *operand = Operand { only_read: operand.only_read, ..staged };
            }
        }
        self.push(schema, kernel, arguments)?;
        afterwards.into_iter().try_for_each(|(staged, operand)| self.copy(staged, operand))
    }
}
