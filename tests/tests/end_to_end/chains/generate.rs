//! Draws a chain of steps, each with the formula that its result must follow.

use super::reference::{Convolution, Dense, sum, with_entry, with_last};
use fastrand::Rng;
use serde_json::{Value, json};
use std::{collections::BTreeMap, rc::Rc};
use tilerun::{Array, Constant, DType, Pattern, Step, f16};

#[derive(Clone, PartialEq)]
pub struct Tensor {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Tensor {
    fn of(name: &str, array: &Array) -> Self {
        Self { name: name.into(), dtype: array.outline().dtype(), shape: array.outline().shape().into() }
    }
}

/// One element of a result, from the step's inputs.
type Formula = Rc<dyn Fn(&[Dense], &[usize]) -> f64>;

#[derive(Clone)]
pub struct Link {
    pub step: Step,
    pub inputs: Vec<String>,
    pub result: Tensor,
    pub formula: Formula,
    op: String,
    options: Value,
}

pub struct Chain {
    rng: Rng,
    pub inputs: Vec<(String, Array)>,
    /// The inputs that the program has as constants, by name.
    pub constants: BTreeMap<String, Constant>,
    pub links: Vec<Link>,
    /// The dense tensors so far, which a later step may read again.
    dense: Vec<Tensor>,
}

/// Adds steps that start from a tensor and gives their result, or does nothing if they cannot take its shape.
type Move = fn(&mut Chain, &Tensor) -> Option<Tensor>;

impl Chain {
    pub fn random(seed: u64) -> Self {
        const MOVES: [Move; 19] = [
            Chain::unary,
            Chain::binary,
            Chain::cast,
            Chain::transpose,
            Chain::reduce,
            Chain::gather,
            Chain::gather_gradient,
            Chain::matmul,
            Chain::matmul,
            Chain::layer,
            Chain::embedding,
            Chain::convolution,
            Chain::permute,
            Chain::slice,
            Chain::reshape,
            Chain::broadcast,
            Chain::concat,
            Chain::softmax,
            Chain::like_step,
        ];
        let mut chain = Self {
            rng: Rng::with_seed(seed),
            inputs: Vec::new(),
            constants: BTreeMap::new(),
            links: Vec::new(),
            dense: Vec::new(),
        };
        let shape = match chain.rng.u8(..4) {
            0 => vec![chain.rng.usize(1..3), chain.size(), chain.rng.usize(1..10), chain.rng.usize(1..10)],
            _ => vec![chain.size(), chain.size()],
        };
        let dtype = chain.pick(&[DType::Float, DType::Half]);
        let mut last = chain.operand(dtype, &shape);
        while chain.links.len() < 6 {
            last = chain.pick(&MOVES)(&mut chain, &last).unwrap_or(last);
            chain.dense.push(last.clone());
        }
        chain
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn size(&mut self) -> usize {
        self.pick(&[1, 2, 3, 4, 7, 8, 12, 16, 17, 32, 33, 48])
    }

    fn input(&mut self, array: tilerun::Result<Array>) -> Tensor {
        let name = format!("input{}", self.inputs.len());
        let array = array.unwrap();
        let tensor = Tensor::of(&name, &array);
        if self.rng.u8(..3) == 0 {
            self.constants.insert(name.clone(), Constant::new(array.clone()));
        }
        self.inputs.push((name, array));
        tensor
    }

    fn values(&mut self, dtype: DType, count: usize) -> tilerun::Values {
        let values = (0..count).map(|_| 2.0 * self.rng.f32() - 1.0);
        match dtype {
            DType::Half => values.map(f16::from_f32).collect::<Vec<_>>().into(),
            _ => values.collect::<Vec<_>>().into(),
        }
    }

    /// An earlier tensor, which already lies somewhere, or a new input.
    fn operand(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let earlier = self.dense.iter().find(|tensor| tensor.dtype == dtype && tensor.shape == shape).cloned();
        earlier.filter(|_| self.rng.u8(..3) == 0).unwrap_or_else(|| {
            let values = self.values(dtype, shape.iter().product());
            let tensor = self.input(Array::dense(shape, values));
            self.dense.push(tensor.clone());
            tensor
        })
    }

    fn indices(&mut self, shape: &[usize], bound: usize) -> Tensor {
        let indices: Vec<_> = (0..shape.iter().product()).map(|_| self.rng.i32(0..bound as i32)).collect();
        self.input(Array::dense(shape, indices))
    }

    /// A new sparse input, or one after a step of training.
    fn sparse(&mut self, dtype: DType, shape @ [rows, columns]: [usize; 2]) -> Tensor {
        let sides: Vec<_> = [1, 4, 8, 16].into_iter().filter(|side| rows % side == 0 && columns % side == 0).collect();
        let side = self.pick(&sides);
        let density = self.pick(&[0.03, 0.2, 0.5, 1.0]);
        let mut offsets = vec![0];
        let mut stored = Vec::new();
        for _ in 0..rows / side {
            stored.extend((0..(columns / side) as u32).filter(|_| self.rng.f32() < density));
            offsets.push(stored.len() as u32);
        }
        let values = self.values(dtype, stored.len() * side * side);
        let w = self.input(Array::sparse(Pattern::new(shape, side, offsets, stored).unwrap(), values));
        if self.rng.u8(..3) > 0 {
            return w;
        }
        let batch = self.size();
        let x = self.operand(dtype, &[batch, columns]);
        let dy = self.operand(dtype, &[batch, rows]);
        let gradient = self.add("popsparse.fc_grad_weights", &[&w, &x, &dy], json!({}), &shape, move |t, i| {
            t[0].on_pattern(i, sum(batch, |n| t[2].at(&[n, i[0]]) * t[1].at(&[n, i[1]])))
        });
        self.add("popops.scaled_add", &[&w, &gradient], json!({"scale": -0.01}), &shape, |t, i| {
            t[0].at(i) - 0.01 * t[1].at(i)
        })
    }

    fn add(
        &mut self,
        op: &str,
        inputs: &[&Tensor],
        options: Value,
        shape: &[usize],
        formula: impl Fn(&[Dense], &[usize]) -> f64 + 'static,
    ) -> Tensor {
        let dtype = options["dtype"].as_str().map_or(inputs[0].dtype, |name| name.parse().unwrap());
        let result = Tensor { name: format!("result{}", self.links.len()), dtype, shape: shape.to_vec() };
        let inputs: Vec<_> = inputs.iter().map(|input| input.name.clone()).collect();
        let mut step = Step::new(op, &inputs, [&result.name]);
        for (name, value) in options.as_object().unwrap() {
            step = step.option(name, value.clone());
        }
        self.links.push(Link {
            step,
            inputs,
            result: result.clone(),
            formula: Rc::new(formula),
            op: op.into(),
            options,
        });
        result
    }

    fn unary(&mut self, x: &Tensor) -> Option<Tensor> {
        let (op, function) = self.pick::<(_, fn(f64) -> f64)>(&[
            ("popops.neg", |x| -x),
            ("popops.relu", |x| x.max(0.0)),
            ("popops.tanh", f64::tanh),
            ("popops.sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
        ]);
        Some(self.add(op, &[x], json!({}), &x.shape, move |t, i| function(t[0].at(i))))
    }

    fn binary(&mut self, x: &Tensor) -> Option<Tensor> {
        let (op, function) = self.pick::<(_, fn(f64, f64) -> f64)>(&[
            ("popops.add", |a, b| a + b),
            ("popops.sub", |a, b| a - b),
            ("popops.min", f64::min),
            ("popops.max", f64::max),
        ]);
        // Broadcasting is the only way back to a higher rank.
        let added = if x.shape.len() < 2 { vec![self.size()] } else { Vec::new() };
        let own: Vec<_> = x.shape.iter().map(|&size| self.pick(&[size, size, 1])).collect();
        let other = self.operand(x.dtype, &[&added[..], &own].concat());
        let operands = self.pick(&[[x, &other], [&other, x]]);
        let shape = [&added[..], &x.shape].concat();
        Some(self.add(op, &operands, json!({}), &shape, move |t, i| function(t[0].at(i), t[1].at(i))))
    }

    fn cast(&mut self, x: &Tensor) -> Option<Tensor> {
        let dtype = self.pick(&["float", "half"]);
        Some(self.add("popops.cast", &[x], json!({"dtype": dtype}), &x.shape, |t, i| t[0].at(i)))
    }

    fn transpose(&mut self, x: &Tensor) -> Option<Tensor> {
        let [rows, columns] = x.shape[..] else { return None };
        Some(self.add("popops.transpose", &[x], json!({}), &[columns, rows], |t, i| t[0].at(&[i[1], i[0]])))
    }

    fn permute(&mut self, x: &Tensor) -> Option<Tensor> {
        let mut axes: Vec<_> = (0..x.shape.len()).collect();
        self.rng.shuffle(&mut axes);
        let shape: Vec<_> = axes.iter().map(|&axis| x.shape[axis]).collect();
        Some(self.add("popops.permute", &[x], json!({"axes": axes}), &shape, move |t, i| {
            let mut source = i.to_vec();
            axes.iter().zip(i).for_each(|(&axis, &index)| source[axis] = index);
            t[0].at(&source)
        }))
    }

    fn slice(&mut self, x: &Tensor) -> Option<Tensor> {
        let mut starts = Vec::new();
        let mut steps = Vec::new();
        let mut sizes = Vec::new();
        for &size in &x.shape {
            let (start, step) = self.pick(&[(0, 1isize), (0, 1), (size / 3, 1), (size / 4, 2), (size - 1, -1)]);
            let most = if step < 0 { size } else { (size - start).div_ceil(step as usize) };
            starts.push(start);
            steps.push(step);
            sizes.push(self.pick(&[most, most, most.div_ceil(2)]));
        }
        let options = json!({"starts": starts, "sizes": sizes, "steps": steps});
        Some(self.add("popops.slice", &[x], options, &sizes, move |t, i| {
            let source = |axis: usize| starts[axis].wrapping_add_signed(i[axis] as isize * steps[axis]);
            t[0].at(&(0..i.len()).map(source).collect::<Vec<_>>())
        }))
    }

    /// To a matrix, which most other moves need.
    fn reshape(&mut self, x: &Tensor) -> Option<Tensor> {
        let count: usize = x.shape.iter().product();
        let shapes = (1..=count).filter(|rows| count.is_multiple_of(*rows)).map(|rows| [rows, count / rows]);
        let shape =
            self.rng.choice(shapes.filter(|shape| shape.iter().all(|&size| size <= 128)).collect::<Vec<_>>())?;
        Some(self.add("popops.reshape", &[x], json!({"shape": shape}), &shape, move |t, i| {
            t[0].elements[i[0] * shape[1] + i[1]]
        }))
    }

    fn broadcast(&mut self, x: &Tensor) -> Option<Tensor> {
        let mut shape = x.shape.clone();
        *shape.iter_mut().find(|size| **size == 1)? = self.pick(&[2, 3, 8]);
        Some(self.add("popops.broadcast", &[x], json!({"shape": shape}), &shape, |t, i| t[0].at(i)))
    }

    fn concat(&mut self, x: &Tensor) -> Option<Tensor> {
        let axis = self.rng.choice(0..x.shape.len())?;
        let other = self.operand(x.dtype, &x.shape);
        let size = x.shape[axis];
        let mut shape = x.shape.clone();
        shape[axis] *= 2;
        Some(self.add("popops.concat", &[x, &other], json!({"axis": axis}), &shape, move |t, i| {
            t[i[axis] / size].at(&with_entry(i, axis, i[axis] % size))
        }))
    }

    fn softmax(&mut self, x: &Tensor) -> Option<Tensor> {
        let axis = self.rng.choice(0..x.shape.len())?;
        Some(self.add("popnn.softmax", &[x], json!({"axis": axis}), &x.shape, move |t, i| {
            1.0 / sum(t[0].shape[axis], |entry| (t[0].at(&with_entry(i, axis, entry)) - t[0].at(i)).exp())
        }))
    }

    /// The last step again, on other dense operands, so that the two may share a plan.
    fn like_step(&mut self, _: &Tensor) -> Option<Tensor> {
        let Link { op, options, inputs, result, formula, .. } = self.links.last()?.clone();
        let mut operands = Vec::new();
        for name in inputs {
            let operand = match self.dense.iter().find(|tensor| tensor.name == name).cloned() {
                Some(dense) => self.operand(dense.dtype, &dense.shape),
                None => Tensor::of(&name, &self.inputs.iter().find(|(input, _)| *input == name)?.1),
            };
            operands.push(operand);
        }
        Some(self.add(&op, &operands.iter().collect::<Vec<_>>(), options, &result.shape, move |t, i| formula(t, i)))
    }

    fn reduce(&mut self, x: &Tensor) -> Option<Tensor> {
        let axis = self.rng.choice(0..x.shape.len())?;
        let (with, combine) = self.pick::<(_, fn(f64, f64) -> f64)>(&[("sum", |a, b| a + b), ("max", f64::max)]);
        let shape = [&x.shape[..axis], &x.shape[axis + 1..]].concat();
        Some(self.add("popops.reduce", &[x], json!({"axis": axis, "with": with}), &shape, move |t, i| {
            let entries = (0..t[0].shape[axis]).map(|entry| t[0].at(&[&i[..axis], &[entry], &i[axis..]].concat()));
            entries.reduce(combine).unwrap()
        }))
    }

    fn gather(&mut self, x: &Tensor) -> Option<Tensor> {
        let size = *x.shape.last()?;
        let shape = with_last(&x.shape, self.size());
        let indices = self.indices(&shape, size);
        Some(self.add("gather.last_dim", &[x, &indices], json!({}), &shape, |t, i| {
            t[0].at(&with_last(i, t[1].at(i) as usize))
        }))
    }

    fn gather_gradient(&mut self, x: &Tensor) -> Option<Tensor> {
        let count = *x.shape.last()?;
        let size = self.size();
        let indices = self.indices(&x.shape, size);
        let shape = with_last(&x.shape, size);
        Some(self.add("gather.last_dim_grad", &[x, &indices], json!({"size": size}), &shape, move |t, i| {
            let sources = (0..count).map(|source| with_last(i, source));
            sources.filter(|source| t[1].at(source) as usize == i[i.len() - 1]).map(|source| t[0].at(&source)).sum()
        }))
    }

    fn matmul(&mut self, x: &Tensor) -> Option<Tensor> {
        let [rows, columns] = x.shape[..] else { return None };
        let op = self.pick(&["poplin.matmul", "popsparse.static_matmul", "popsparse.dynamic_matmul"]);
        let size = self.size();
        let x_first = self.rng.bool();
        let shape = if x_first { [columns, size] } else { [size, rows] };
        let other = if op == "poplin.matmul" { self.operand(x.dtype, &shape) } else { self.sparse(x.dtype, shape) };
        let [a, b] = if x_first { [x, &other] } else { [&other, x] };
        Some(self.add(op, &[a, b], json!({}), &[a.shape[0], b.shape[1]], |t, i| {
            sum(t[0].shape[1], |k| t[0].at(&[i[0], k]) * t[1].at(&[k, i[1]]))
        }))
    }

    fn layer(&mut self, x: &Tensor) -> Option<Tensor> {
        let [batch, width] = x.shape[..] else { return None };
        let size = self.size();
        let forward = self.rng.bool();
        let oriented = move |other: usize, own: usize| if forward { [other, own] } else { [own, other] };
        let op = if forward { "popsparse.fc_forward" } else { "popsparse.fc_grad_input" };
        let w = self.sparse(x.dtype, oriented(size, width));
        let options = json!({"shared_buckets": self.rng.bool()});
        Some(self.add(op, &[&w, x], options, &[batch, size], move |t, i| {
            sum(width, |k| t[0].at(&oriented(i[1], k)) * t[1].at(&[i[0], k]))
        }))
    }

    fn embedding(&mut self, x: &Tensor) -> Option<Tensor> {
        let [count, columns] = x.shape[..] else { return None };
        let rows = self.size();
        let wanted = self.size();
        let table = self.sparse(x.dtype, [rows, columns]);
        let indices = self.indices(&[count], rows);
        let op = "popsparse.embedding_update_add";
        let options = json!({"scale": 0.5});
        let table = self.add(op, &[&table, &indices, x], options, &table.shape, move |t, i| {
            let update = sum(count, |n| if t[1].at(&[n]) as usize == i[0] { t[2].at(&[n, i[1]]) } else { 0.0 });
            t[0].on_pattern(i, t[0].at(i) + 0.5 * update)
        });
        let indices = self.indices(&[wanted], rows);
        Some(self.add("popsparse.embedding_slice", &[&table, &indices], json!({}), &[wanted, columns], |t, i| {
            t[0].at(&[t[1].at(&i[..1]) as usize, i[1]])
        }))
    }

    fn convolution(&mut self, x: &Tensor) -> Option<Tensor> {
        let [batch, channels, height, width] = x.shape[..] else { return None };
        let groups = self.pick(&[1, 1, channels, if channels % 2 == 0 { 2 } else { 1 }]);
        let [taps, stride, padding, dilation] =
            [1..5, 1..3, 0..3, 1..3].map(|range| [(); 2].map(|()| self.rng.usize(range.clone())));
        let positions = |axis: usize, size: usize| {
            Some((size + 2 * padding[axis]).checked_sub((taps[axis] - 1) * dilation[axis] + 1)? / stride[axis] + 1)
        };
        let outputs = if groups > 2 { groups } else { groups * self.rng.usize(1..20) };
        let shape = [batch, outputs, positions(0, height)?, positions(1, width)?];
        let kernel = self.operand(x.dtype, &[outputs, channels / groups, taps[0], taps[1]]);
        let flip_kernel = self.rng.bool();
        let options = json!({
            "stride": stride, "padding": padding, "dilation": dilation, "groups": groups, "flip_kernel": flip_kernel
        });
        let convolution = Convolution { stride, padding, dilation, groups, flip_kernel };
        Some(self.add("poplin.conv2d", &[x, &kernel], options, &shape, move |t, i| convolution.at(&t[0], &t[1], i)))
    }
}
