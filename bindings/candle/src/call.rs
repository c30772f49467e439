//! Calls a polyop operator, with its results in candle's memory.

use candle_core::{Device, Error, Result, Tensor};
use polyop::{
    Config, Handle, Invoke, Op,
    dynamic::{Passed, Problem, Value},
    registry, with_default_handle,
};

use crate::storage::Output;

fn handle(device: &Device) -> Result<Handle> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(device) => crate::cuda::handle(device),
        _ => Ok(with_default_handle(Handle::clone)),
    }
}

/// The operator's results, in order. Those that only a gradient needs are computed if `with_auxiliary`.
fn call<'a, A: Invoke<'a>>(
    device: &Device,
    mut args: A,
    with_auxiliary: bool,
) -> Result<Vec<Option<Output>>> {
    let (schema, values) = (A::Op::schema(), A::Op::values(&mut args));
    let problem = Problem::of(schema, values)
        .and_then(|problem| problem.with_results(with_auxiliary))
        .map_err(Error::wrap)?;
    let parameters = schema.parameters();
    let positions =
        Vec::from_iter((0..parameters.len()).filter(|&position| parameters[position].is_result()));
    let allocate = |&position: &usize| {
        problem.arguments()[position].operands().first().map(|result| Output::new(result, device)).transpose()
    };
    let mut outputs = positions.iter().map(allocate).collect::<Result<Vec<_>>>()?;
    {
        let (mut borrowed, mut passed) = (Vec::new(), Vec::new());
        for (&position, output) in positions.iter().zip(&mut outputs) {
            borrowed.extend(
                output.as_mut().map(Output::borrow_mut).transpose()?.map(|output| (position, output)),
            );
        }
        for (position, output) in &mut borrowed {
            passed.push((*position, Passed::Written(vec![output.view_mut()?])));
        }
        let mut all = Vec::from_iter(values.iter_mut().map(Value::reborrow));
        for (position, output) in &mut passed {
            all[*position] = output.value(&parameters[*position]);
        }
        registry().call(schema, &handle(device)?, &Config::new(), &mut all).map_err(Error::wrap)?;
    }
    Ok(outputs)
}

/// The operator's first result.
pub(crate) fn result<'a>(device: &Device, args: impl Invoke<'a>) -> Result<Output> {
    Ok(call(device, args, false)?.swap_remove(0).expect("the first result is never left out"))
}

/// Its first result, and the `N` after that, which its gradient needs.
pub(crate) fn result_and_saved<'a, const N: usize>(
    device: &Device,
    args: impl Invoke<'a>,
) -> Result<(Output, [Tensor; N])> {
    let mut outputs = call(device, args, true)?.into_iter().flatten();
    let mut next = || outputs.next().expect("the operator has that many results");
    Ok((next(), std::array::from_fn(|_| next().into_tensor())))
}

/// The results of a backward operator. Those that its `output_mask` leaves out are `None`.
pub(crate) fn gradients<'a, const N: usize>(
    device: &Device,
    args: impl Invoke<'a>,
) -> Result<[Option<Tensor>; N]> {
    let mut outputs = call(device, args, true)?.into_iter();
    Ok(std::array::from_fn(|_| outputs.next().flatten().map(Output::into_tensor)))
}
