//! Works out small tensors of integers whose elements are sizes, open or fixed. This is how the arithmetic that models do
//! on shapes leaves no steps. What cannot be settled here stays an op.

use serde::de::DeserializeOwned;
use std::ops::RangeInclusive;
use tilerun_graph::{Fill, Graph, OpGraph, Sizes, Table, Value, Weight};
use tilerun_model::{DType, Result, Size};

/// A tensor's shape and elements.
struct Known {
    shape: Vec<usize>,
    sizes: Vec<Size>,
}

pub fn work_out(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let shape = small_shape(graph, value)?;
    let inputs = graph.inputs(value).into_iter().map(|input| known(graph, input)).collect::<Option<Vec<_>>>()?;
    let arguments = moved(graph, value, &inputs, &shape).or_else(|| computed(graph, value, &inputs, &shape))?;
    let fact = graph.fact(value);
    let all_fit = arguments.iter().all(|size| fits(graph.sizes(), size, fact.dtype));
    all_fit.then(|| graph.table(fact, Table { arguments, fill: Fill::Arguments }))
}

fn small_shape(graph: &Graph, value: Value) -> Option<Vec<usize>> {
    let shape = (!graph.dtype(value).is_real()).then(|| graph.fact(value).fixed_shape())?.ok()?;
    (shape.iter().product::<usize>() <= Weight::SMALL_INTEGERS).then_some(shape)
}

fn known(graph: &Graph, value: Value) -> Option<Known> {
    let shape = small_shape(graph, value)?;
    let evaluated = || {
        let integers = graph.is_constant(value).then(|| graph.evaluate(value)?.integers())?.ok()?;
        Some(integers.into_iter().map(Size::from).collect())
    };
    Some(Known { shape, sizes: graph.known_sizes(value).or_else(evaluated)? })
}

fn fits(sizes: &Sizes, size: &Size, dtype: DType) -> bool {
    let [least, most]: [i32; 2] = match dtype {
        DType::Int64 => return true,
        DType::Int => [i32::MIN, i32::MAX],
        DType::Int8 if size.value().is_some() => [i8::MIN.into(), i8::MAX.into()],
        DType::Uint8 if size.value().is_some() => [0, u8::MAX.into()],
        _ => return false,
    };
    size.is_modest() && sizes.assume_at_least(size, &least.into()) && sizes.assume_at_least(&most.into(), size)
}

fn option<T: DeserializeOwned>(graph: &Graph, value: Value, name: &str) -> Option<T> {
    serde_json::from_value(graph.option(value, name)).ok()
}

/// The result of an op that only moves elements about.
fn moved(graph: &Graph, value: Value, inputs: &[Known], shape: &[usize]) -> Option<Vec<Size>> {
    let x = inputs.first()?;
    match graph.op(value) {
        "popops.reshape" | "popops.cast" => Some(x.sizes.clone()),
        "popops.broadcast" => x.stretched(shape),
        "popops.permute" => {
            let axes: Vec<usize> = option(graph, value, "axes")?;
            x.walk(0, axes.iter().map(|&axis| x.stride(axis)), shape)
        }
        "popops.slice" => {
            let starts: Vec<i64> = option(graph, value, "starts")?;
            let steps = option(graph, value, "steps").unwrap_or(vec![1; shape.len()]);
            let first = starts.iter().enumerate().map(|(axis, start)| start * x.stride(axis)).sum();
            x.walk(first, steps.iter().enumerate().map(|(axis, step)| step * x.stride(axis)), shape)
        }
        "popops.concat" => {
            let axis = graph.fact(value).axis(option(graph, value, "axis")?).ok()?;
            let rows: usize = shape[..axis].iter().product();
            let of_row = |row| inputs.iter().flat_map(move |part| part.row(row, rows));
            Some((0..rows).flat_map(of_row).cloned().collect())
        }
        "gather.rows" if graph.option(value, "wrap_negative") == true => {
            let rows = x.shape[0] as i64;
            let row = |index: &Size| {
                let index = index.value().filter(|index| (-rows..rows).contains(index))?;
                Some(x.row(index.rem_euclid(rows) as usize, rows as usize))
            };
            Some(inputs[1].sizes.iter().map(row).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

impl Known {
    fn stride(&self, axis: usize) -> i64 {
        self.shape[axis + 1..].iter().product::<usize>() as i64
    }

    fn row(&self, row: usize, rows: usize) -> &[Size] {
        let width = self.sizes.len() / rows;
        &self.sizes[row * width..][..width]
    }

    /// The elements of a strided view, in row-major order.
    fn walk(&self, first: i64, strides: impl Iterator<Item = i64>, shape: &[usize]) -> Option<Vec<Size>> {
        let mut places = vec![first];
        for (stride, &size) in strides.zip(shape) {
            places = places.into_iter().flat_map(|place| (0..size as i64).map(move |at| place + at * stride)).collect();
        }
        places.into_iter().map(|place| self.sizes.get(place as usize).cloned()).collect()
    }

    fn stretched(&self, shape: &[usize]) -> Option<Vec<Size>> {
        let own = (0..self.shape.len()).map(|axis| if self.shape[axis] == 1 { 0 } else { self.stride(axis) });
        self.walk(0, std::iter::repeat_n(0, shape.len() - self.shape.len()).chain(own), shape)
    }
}

/// The result of an op that works on each element.
fn computed(graph: &Graph, value: Value, inputs: &[Known], shape: &[usize]) -> Option<Vec<Size>> {
    let function = match graph.op(value).strip_prefix("popops.")? {
        "mod" if graph.option(value, "fmod") == true => "fmod",
        function => function,
    };
    let is_elementwise = inputs.iter().all(|input| input.shape.len() <= shape.len());
    let stretched = is_elementwise.then(|| inputs.iter().map(|input| input.stretched(shape)))?;
    let operands = stretched.collect::<Option<Vec<_>>>()?;
    let element = |place: usize| {
        apply(graph.sizes(), function, &operands.iter().map(|operand| &operand[place]).collect::<Vec<_>>())
    };
    (0..shape.iter().product()).map(element).collect()
}

fn apply(sizes: &Sizes, function: &str, operands: &[&Size]) -> Option<Size> {
    let flag = |is_set: bool| Size::from(i32::from(is_set));
    let is_set = |size: &Size| size.value().map(|value| value != 0);
    match (function, operands) {
        ("select", &[condition, a, b]) => Some(if is_set(condition)? { a } else { b }.clone()),
        ("min", &[a, b]) => Some(a.min(b)),
        ("max", &[a, b]) => Some(a.max(b)),
        ("not", &[x]) => Some(flag(!is_set(x)?)),
        ("and", &[a, b]) => Some(flag(is_set(a)? & is_set(b)?)),
        ("or", &[a, b]) => Some(flag(is_set(a)? | is_set(b)?)),
        _ if !operands.iter().all(|operand| operand.is_modest()) => None,
        ("neg", &[x]) => Some(-x),
        ("abs", &[x]) => Some(x.max(-x)),
        ("add", &[a, b]) => Some(a + b),
        ("sub", &[a, b]) => Some(a - b),
        ("mul", &[a, b]) => Some(a * b).filter(|product| product.is_modest() || product.value().is_some()),
        ("div", &[a, b]) => quotient(sizes, a, b),
        ("fmod", &[a, b]) => Some(a - quotient(sizes, a, b)? * b),
        ("mod", &[a, b]) => sizes.assume_at_least(b, &1.into()).then(|| a - a.div_floor(b) * b),
        ("equal", &[a, b]) if sizes.are_equal(a, b) => Some(flag(true)),
        // An open size is seldom any one number, but may well be another open size.
        ("equal", &[a, b]) if a.differs(b) || a.value().or(b.value()).is_some() => {
            sizes.assume_different(a, b).then(|| flag(false))
        }
        ("less", &[a, b]) | ("greater", &[b, a]) => is_positive((b - a).bounds()).map(flag),
        ("less_equal", &[a, b]) | ("greater_equal", &[b, a]) => is_positive((b - a + 1).bounds()).map(flag),
        _ => None,
    }
}

fn is_positive(bounds: RangeInclusive<i64>) -> Option<bool> {
    Some(*bounds.start() > 0).filter(|&is_positive| is_positive || *bounds.end() <= 0)
}

/// Cut toward zero.
fn quotient(sizes: &Sizes, a: &Size, b: &Size) -> Option<Size> {
    if let Some((a, b)) = a.value().zip(b.value()) {
        return a.checked_div(b).map(Size::from);
    }
    (sizes.assume_at_least(a, &0.into()) && sizes.assume_at_least(b, &1.into())).then(|| a.div_floor(b))
}
