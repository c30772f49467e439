//! Makes each call twice: at once on tensors, and in a graph on placeholders.

use polyop::{
    Config, DType, Device, Graph, GraphArgs, GraphPass, Handle, Layout, Number, Placeholder, Result, Tensor,
    Transfer, View, ViewMut,
    dynamic::{Access, Passed, Problem, Type, Value},
    memory::RawTensor,
    registry,
};

use crate::assert_close;

/// A tensor of the calls that are made at once, and its placeholder.
#[derive(Clone, Copy)]
pub struct Twin {
    raw: RawTensor,
    pub placeholder: Placeholder,
    pub is_writable: bool,
}

impl Twin {
    pub fn shape(&self) -> &[usize] {
        self.raw.spec.shape()
    }

    fn view(&self) -> View<'static> {
        // SAFETY: `Twins` keeps every tensor alive, and only a call that is running writes any.
        unsafe { View::from_raw(self.raw) }
    }
}

pub struct Twins {
    device: Device,
    graph: Graph,
    owned: Vec<Box<dyn std::any::Any>>,
    inputs: Vec<Twin>,
    /// Each with a copy of its first values.
    states: Vec<(Twin, Tensor)>,
    scalars: Vec<Number>,
    outputs: Vec<Twin>,
    log: String,
}

impl Twins {
    pub fn new(device: Device) -> Self {
        let (graph, log) = (Graph::new(device), String::new());
        Self {
            device,
            graph,
            owned: vec![],
            inputs: vec![],
            states: vec![],
            scalars: vec![],
            outputs: vec![],
            log,
        }
    }

    fn own<S: 'static>(&mut self, tensor: Tensor<S>, placeholder: Placeholder, is_writable: bool) -> Twin {
        let raw = *tensor.as_raw();
        self.owned.push(Box::new(tensor));
        Twin { raw, placeholder, is_writable }
    }

    pub fn input(&mut self, values: &Tensor) -> Result<Twin> {
        let twin =
            self.own(values.to(self.device)?, self.graph.input(values.dtype(), values.to_dense()), false);
        self.inputs.push(twin);
        Ok(twin)
    }

    pub fn state(&mut self, values: &Tensor) -> Result<Twin> {
        let twin =
            self.own(values.to(self.device)?, self.graph.state(values.dtype(), values.to_dense())?, true);
        self.states.push((twin, values.to(self.device)?));
        Ok(twin)
    }

    pub fn constant(&mut self, values: &Tensor) -> Result<Twin> {
        let constant = values.to(self.device)?.into_constant();
        let placeholder = self.graph.constant(&constant)?;
        Ok(self.own(constant, placeholder, false))
    }

    /// The same view of both, from the methods of `View` and of `Graph`.
    pub fn view(
        &mut self,
        of: Twin,
        eager: impl FnOnce(View<'static>) -> Result<View<'static>>,
        recorded: impl FnOnce(&Graph, Placeholder) -> Result<Placeholder>,
    ) -> Result<Twin> {
        let (raw, placeholder) = (*eager(of.view())?.as_raw(), recorded(&self.graph, of.placeholder)?);
        assert_eq!(raw.spec, *placeholder);
        self.log += &format!("a view of {} as {}\n", of.raw.spec, raw.spec);
        Ok(Twin { raw, placeholder, is_writable: of.is_writable && !raw.spec.may_overlap_itself() })
    }

    pub fn permute(&mut self, of: Twin, order: &[usize]) -> Result<Twin> {
        self.view(of, |it| it.permute(order), |graph, it| graph.permute(it, order))
    }

    pub fn narrow(&mut self, of: Twin, dim: usize, range: std::ops::Range<usize>) -> Result<Twin> {
        self.view(
            of,
            |it| it.slice(dim, range.clone(), 1),
            |graph, it| graph.slice(it, dim, range.clone(), 1),
        )
    }

    /// A view if the graph's strides visit the same elements in the same order, and otherwise a copy.
    pub fn reshape(&mut self, of: Twin, shape: &[usize]) -> Result<Twin> {
        let placeholder = self.graph.reshape(of.placeholder, shape)?;
        self.log += &format!("a reshape of {} to {}\n", of.raw.spec, *placeholder);
        if placeholder.offsets().eq(of.raw.spec.offsets()) {
            return Ok(Twin { raw: RawTensor::new(of.raw.memory, *placeholder), placeholder, ..of });
        }
        Ok(self.own(of.view().contiguous()?.reshape(shape)?, placeholder, true))
    }

    /// The first result of [`Self::call_all`].
    pub fn call(&mut self, line: &str, tensors: &[(&str, Twin)]) -> Result<Twin> {
        Ok(self.call_all(line, tensors)?[0])
    }

    /// Calls an operator. `line` has its name and its attributes, and a `$` before a number makes it a scalar of the graph. A name that
    /// `tensors` repeats is a list. A result that is the same twin as an input is computed in place.
    pub fn call_all(&mut self, line: &str, tensors: &[(&str, Twin)]) -> Result<Vec<Twin>> {
        let mut words = line.split(' ');
        let schema = registry().schema(words.next().unwrap())?;
        let (parameters, texts) = (schema.parameters(), schema.assign(words)?);
        let given = |position: usize| {
            Vec::from_iter(
                tensors
                    .iter()
                    .filter(|(name, _)| *name == parameters[position].name())
                    .map(|&(_, twin)| twin),
            )
        };
        let is_in_place = |input: usize| {
            let (result, input) =
                (parameters[input].overwritten_by().map(given).unwrap_or_default(), given(input));
            result.first().zip(input.first()).is_some_and(|(a, b)| a.placeholder.id() == b.placeholder.id())
        };

        let lists = Vec::from_iter(
            (0..parameters.len())
                .map(|position| Vec::from_iter(given(position).iter().map(|it| it.placeholder))),
        );
        let (mut eager, mut recorded) = (Vec::new(), Vec::new());
        for (position, (parameter, text)) in parameters.iter().zip(texts).enumerate() {
            let twins = given(position);
            let attribute =
                || text.map_or(Ok(parameter.default()), |text| parameter.parse(text.trim_start_matches('$')));
            let is_updated =
                parameter.access() == Some(Access::Update) && twins.iter().all(|it| it.is_writable);
            let replaces_input = (0..position)
                .any(|input| parameters[input].overwritten_by() == Some(position) && is_in_place(input));
            eager.push(match twins.is_empty() || replaces_input {
                true => Passed::Value(attribute()?),
                false if parameter.is_result() || is_updated || is_in_place(position) => {
                    // SAFETY: as in `Twin::view`. No test passes a written tensor twice, except in place.
                    Passed::Written(twins.iter().map(|it| unsafe { ViewMut::from_raw(it.raw) }).collect())
                }
                false => Passed::Read(twins.iter().map(Twin::view).collect()),
            });
            recorded.push(match (&lists[position][..], parameter.ty()) {
                ([], _) if text.is_some_and(|text| text.starts_with('$')) => {
                    let number: Number = text.unwrap()[1..].parse()?;
                    self.scalars.push(number);
                    Value::Placeholder(
                        self.graph
                            .scalar(if matches!(number, Number::Int(_)) { DType::I64 } else { DType::F64 })
                            .id(),
                    )
                }
                ([], _) => attribute()?,
                (list, Type::Tensors(_)) => Value::Placeholders(list),
                (list, _) => Value::Placeholder(list[0].id()),
            });
        }

        let placeholders = self.graph.add_values(schema, &recorded)?;
        let (mut values, handle) = (schema.values(&mut eager), Handle::new());
        let problem = Problem::of(schema, &values)?.with_results(true)?;
        self.log += &format!("{problem}\n");
        let results = registry().returning(&problem, &handle, &mut values, |values| {
            registry().call(schema, &handle, &Config::new(), values)
        })?;
        let pairs = results
            .into_iter()
            .zip(placeholders)
            .flat_map(|(tensors, placeholders)| tensors.into_iter().zip(placeholders));
        let new = Vec::from_iter(pairs.map(|(tensor, placeholder)| self.own(tensor, placeholder, true)));
        new.iter().for_each(|twin| assert_eq!(twin.raw.spec, *twin.placeholder));
        Ok(new)
    }

    pub fn output(&mut self, twin: Twin, layout: Option<Layout>) -> Result<()> {
        self.outputs.push(twin);
        layout.map_or_else(
            || self.graph.output(twin.placeholder),
            |layout| self.graph.output_as(twin.placeholder, layout),
        )
    }

    /// Makes the graph without `skipped`, calls it, and compares its outputs and states with those of the calls.
    pub fn compare(self, skipped: &[GraphPass], tolerance: f64, context: &str) -> Result<()> {
        skipped.iter().for_each(|&pass| self.graph.skip(pass));
        let context = format!("{context} on {} without {skipped:?}:\n{}", self.device, self.log);
        let instance = self.graph.make().unwrap_or_else(|error| panic!("{error}, in {context}"));
        let mut states =
            self.states.iter().map(|(_, first)| first.to(self.device)).collect::<Result<Vec<_>>>()?;
        let inputs = Vec::from_iter(self.inputs.iter().map(Twin::view));
        let mut views = Vec::from_iter(states.iter_mut().map(Tensor::view_mut));
        let outputs = instance.run(GraphArgs::new(&inputs).states(&mut views).scalars(&self.scalars))?;

        let wanted = self.outputs.iter().chain(self.states.iter().map(|(twin, _)| twin));
        for (index, (found, wanted)) in outputs.iter().chain(&states).zip(wanted).enumerate() {
            assert_eq!((found.dtype(), found.shape()), (wanted.raw.spec.dtype(), wanted.shape()));
            let context = || format!("tensor {index} of {context}\nwhich became\n{instance}");
            assert_close(&found.to_f64_vec()?, &wanted.view().to_f64_vec()?, tolerance, &context);
        }
        Ok(())
    }
}
