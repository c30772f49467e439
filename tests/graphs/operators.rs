//! Every operator can be recorded: a graph of one generated call gives what that call gives.

use polyop::{
    Config, Device, Graph, GraphArgs, Handle, Result, Tensor, View, ViewMut,
    dynamic::{Problem, Type, Value},
    registry,
};
use polyop_conformance::Case;

use crate::assert_close;

/// Records `problem` with its constants as they are, its other inputs as inputs, and what it updates as states. Calls the graph on
/// `values`. The results that `values` has are states too if `gives_results`, and otherwise the outputs, which it gives.
fn through_a_graph(
    problem: &Problem,
    values: &mut [Value<'_>],
    gives_results: bool,
) -> Result<Vec<(&'static str, Vec<Tensor>)>> {
    let (graph, parameters) = (Graph::new(Device::Cpu), problem.schema().parameters());
    let (mut inputs, mut states, mut lists) = (Vec::<View<'_>>::new(), Vec::new(), Vec::new());
    for (position, (parameter, value)) in parameters.iter().zip(&*values).enumerate() {
        let placeholder = |tensor: View<'_>| match problem.writes(position) {
            _ if tensor.is_constant() => graph.constant(&tensor),
            true => {
                // SAFETY: the call lends this tensor for writing.
                states.push(unsafe { ViewMut::from_raw(*tensor.as_raw()) });
                graph.state(tensor.dtype(), *tensor.layout())
            }
            false => {
                // SAFETY: `values` outlives the call below.
                inputs.push(unsafe { View::from_raw(*tensor.as_raw()) });
                Ok(graph.input(tensor.dtype(), *tensor.layout()))
            }
        };
        lists.push(
            value
                .views()
                .filter(|_| gives_results || !parameter.is_result())
                .map(placeholder)
                .collect::<Result<Vec<_>>>()?,
        );
    }
    let in_place = |result| {
        (0..result).find(|&input| parameters[input].overwritten_by() == Some(result) && problem.writes(input))
    };
    let recorded = parameters.iter().enumerate().map(|(position, parameter)| {
        match (&lists[in_place(position).unwrap_or(position)][..], parameter.ty()) {
            (list, Type::Tensors(_))
                if !list.is_empty() || !parameter.is_result() && !values[position].is_none() =>
            {
                Value::Placeholders(list)
            }
            ([only], _) => Value::Placeholder(only.id()),
            _ => problem.arguments()[position].value(),
        }
    });
    let results = graph.add_values(problem.schema(), &Vec::from_iter(recorded))?;
    let given = || {
        results
            .iter()
            .enumerate()
            .filter(|&(position, list)| !gives_results && !list.is_empty() && !values[position].is_none())
    };
    given().flat_map(|(_, list)| list).try_for_each(|&result| graph.output(result))?;

    let mut outputs = graph.make()?.run(GraphArgs::new(&inputs).states(&mut states))?.into_iter();
    Ok(given()
        .map(|(position, list)| (parameters[position].name(), outputs.by_ref().take(list.len()).collect()))
        .collect())
}

#[test]
fn a_graph_of_one_call_of_any_operator_gives_what_the_call_gives() -> Result<()> {
    for schema in registry().schemas() {
        let cases = (0..).map(|seed| Case::generate(registry(), schema, Device::Cpu, seed).unwrap().tame());
        // A graph's inputs are aligned.
        let is_aligned = |case: &Case| {
            case.problem().arguments().iter().flat_map(|it| it.operands()).all(|it| it.is_aligned())
        };
        for (index, case) in cases.filter(is_aligned).take(12).enumerate() {
            // The dtype of a copy's result is that of the tensor that it is given.
            let gives_results = index % 2 == 1 || schema.name() == "copy";
            let (problem, mut called) = (case.problem(), case.tensors(registry())?);
            let mut recorded = called.duplicate()?;
            called.call(registry(), &Handle::new(), &Config::new())?;
            let outputs =
                recorded.with_values(registry(), |values| through_a_graph(problem, values, gives_results));
            let outputs = outputs.unwrap_or_else(|error| panic!("{error}, in {case}"));

            // Another layout may mean another order of additions, and so another rounding to 16 bits.
            let is_narrow = problem
                .arguments()
                .iter()
                .flat_map(|it| it.operands())
                .any(|it| it.dtype().is_float() && it.dtype().size_in_bytes() == 2);
            let tolerance = if is_narrow { 2e-2 } else { 1e-4 };
            for (_, parameter) in
                schema.parameters().iter().enumerate().filter(|&(position, _)| problem.writes(position))
            {
                let name = parameter.name();
                let found = match outputs.iter().find(|(result, _)| *result == name) {
                    Some((_, tensors)) => {
                        tensors.iter().map(Tensor::to_f64_vec).collect::<Result<Vec<_>>>()?.concat()
                    }
                    None => recorded.get(name)?,
                };
                assert_close(&found, &called.get(name)?, tolerance, &|| format!("{name} of {case}"));
            }
        }
    }
    Ok(())
}
