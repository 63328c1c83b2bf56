//! Works out small results from literals, with integers exact to 64 bits. This is how shape arithmetic folds away.

use super::{
    literal::{Literal, float_word, word_float},
    op::{Binary, Op, Unary},
};
use crate::Element;
use std::cmp::Ordering;
use tilerun_model::{Result, ensure};

/// The result of an op whose type and shape have been inferred, or none if the op is left to the runtime.
pub fn evaluate(op: &Op, inputs: &[&Literal], element: Element, shape: &[usize]) -> Result<Option<Literal>> {
    let x = inputs[0];
    let stretched = |input: usize| stretch(inputs[input], shape);
    let words = match op {
        Op::Reshape(_) => Some(x.words.clone()),
        Op::Broadcast(_) => Some(stretched(0)),
        Op::Permute(axes) => {
            let strides = strides(&x.shape);
            Some(walk(x, 0, &axes.iter().map(|&axis| strides[axis]).collect::<Vec<_>>(), shape))
        }
        Op::Slice(cuts) => {
            let axes = || cuts.iter().zip(strides(&x.shape));
            let first = axes().map(|(cut, stride)| cut.start as i64 * stride).sum();
            Some(walk(x, first, &axes().map(|(cut, stride)| cut.step * stride).collect::<Vec<_>>(), shape))
        }
        Op::Concat { axis } => Some(concatenate(inputs, shape[..*axis].iter().product())),
        Op::Rows => Some(rows(x, &inputs[1].words)?),
        Op::Select => {
            let choices = stretched(1).into_iter().zip(stretched(2));
            Some(stretched(0).into_iter().zip(choices).map(|(flag, (a, b))| if flag != 0 { a } else { b }).collect())
        }
        Op::Cast(_) => x.words.iter().map(|&word| cast(word, x.element, element)).collect(),
        Op::Unary(function) => x.words.iter().map(|&word| unary(*function, word, element)).collect(),
        Op::Binary(function) => {
            let divides = matches!(function, Binary::Div | Binary::Mod | Binary::Fmod);
            ensure!(!divides || element.is_float() || !inputs[1].words.contains(&0), "an integer is divided by zero");
            stretched(0).into_iter().zip(stretched(1)).map(|(a, b)| binary(*function, a, b, x.element)).collect()
        }
        _ => None,
    };
    Ok(words.map(|words| Literal { element, shape: shape.to_vec(), words }))
}

fn strides(shape: &[usize]) -> Vec<i64> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as i64).collect()
}

/// The elements of a strided view of `x`, in row-major order.
fn walk(x: &Literal, first: i64, strides: &[i64], shape: &[usize]) -> Vec<i64> {
    let mut places = vec![first];
    for (&stride, &size) in strides.iter().zip(shape) {
        places = places.into_iter().flat_map(|place| (0..size as i64).map(move |at| place + at * stride)).collect();
    }
    places.into_iter().map(|place| x.words[place as usize]).collect()
}

fn stretch(x: &Literal, shape: &[usize]) -> Vec<i64> {
    let own = strides(&x.shape).into_iter().zip(&x.shape).map(|(stride, &size)| if size == 1 { 0 } else { stride });
    let strides: Vec<_> = std::iter::repeat_n(0, shape.len() - x.shape.len()).chain(own).collect();
    walk(x, 0, &strides, shape)
}

fn concatenate(parts: &[&Literal], rows: usize) -> Vec<i64> {
    let mut words = Vec::new();
    for row in 0..rows {
        for part in parts {
            let width = part.len() / rows;
            words.extend(&part.words[row * width..][..width]);
        }
    }
    words
}

fn rows(table: &Literal, indices: &[i64]) -> Result<Vec<i64>> {
    let (rows, width) = (table.shape[0] as i64, table.shape[1..].iter().product());
    let mut words = Vec::new();
    for &index in indices {
        ensure!((-rows..rows).contains(&index), "index {index} is out of range for a size of {rows}");
        words.extend(&table.words[index.rem_euclid(rows) as usize * width..][..width]);
    }
    Ok(words)
}

/// An integer as `element` holds it.
fn wrapped(int: i64, element: Element) -> i64 {
    match element {
        Element::Int32 => (int as i32).into(),
        Element::Int8 => (int as i8).into(),
        Element::Uint8 => (int as u8).into(),
        _ => int,
    }
}

fn cast(word: i64, from: Element, to: Element) -> Option<i64> {
    match (from.is_float(), to.is_float()) {
        (true, true) => Some(float_word(to, word_float(word))),
        (false, true) => Some(float_word(to, word as f32)),
        (false, false) => Some(wrapped(word, to)),
        // ONNX does not say what becomes of a number that is out of range. The runtime refuses it.
        (true, false) => {
            let bound = if to == Element::Int64 { i64::MAX as f32 } else { i32::MAX as f32 };
            Some(word_float(word))
                .filter(|float| (-bound..bound).contains(float))
                .map(|float| float as i64)
                .filter(|&int| wrapped(int, to) == int)
        }
    }
}

fn unary(function: Unary, word: i64, element: Element) -> Option<i64> {
    if !element.is_float() {
        return match function {
            Unary::Abs => Some(wrapped(word.wrapping_abs(), element)),
            Unary::Neg => Some(wrapped(word.wrapping_neg(), element)),
            Unary::Not => Some(1 - word),
            _ => None,
        };
    }
    let x = word_float(word);
    let result = match function {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Ceil => x.ceil(),
        Unary::Floor => x.floor(),
        Unary::Sqrt => x.sqrt(),
        Unary::Reciprocal => x.recip(),
        _ => return None,
    };
    Some(float_word(element, result))
}

fn binary(function: Binary, a: i64, b: i64, element: Element) -> Option<i64> {
    let (x, y) = (word_float(a), word_float(b));
    let order = if element.is_float() { x.partial_cmp(&y) } else { Some(a.cmp(&b)) };
    let holds = |test: fn(Ordering) -> bool| Some(order.is_some_and(test).into());
    match function {
        Binary::Equal => holds(Ordering::is_eq),
        Binary::Less => holds(Ordering::is_lt),
        Binary::LessEqual => holds(Ordering::is_le),
        Binary::Greater => holds(Ordering::is_gt),
        Binary::GreaterEqual => holds(Ordering::is_ge),
        // As in the runtime, -0 is the lesser zero.
        Binary::Min => order.map(|order| if order.then(x.total_cmp(&y)).is_le() { a } else { b }),
        Binary::Max => order.map(|order| if order.then(x.total_cmp(&y)).is_ge() { a } else { b }),
        _ if element.is_float() => float_arithmetic(function, x, y).map(|result| float_word(element, result)),
        _ => int_arithmetic(function, a, b).map(|result| wrapped(result, element)),
    }
}

fn float_arithmetic(function: Binary, x: f32, y: f32) -> Option<f32> {
    match function {
        Binary::Add => Some(x + y),
        Binary::Sub => Some(x - y),
        Binary::Mul => Some(x * y),
        Binary::Div => Some(x / y),
        Binary::Pow => Some(f64::from(x).powf(y.into()) as f32),
        _ => None,
    }
}

fn int_arithmetic(function: Binary, a: i64, b: i64) -> Option<i64> {
    match function {
        Binary::Add => Some(a.wrapping_add(b)),
        Binary::Sub => Some(a.wrapping_sub(b)),
        Binary::Mul => Some(a.wrapping_mul(b)),
        Binary::Div => Some(a.wrapping_div(b)),
        Binary::Fmod => Some(a.wrapping_rem(b)),
        Binary::Mod => {
            let remainder = a.wrapping_rem(b);
            Some(if remainder != 0 && (remainder < 0) != (b < 0) { remainder + b } else { remainder })
        }
        Binary::Pow => a.checked_pow(b.try_into().ok()?),
        Binary::And => Some(a & b),
        Binary::Or => Some(a | b),
        _ => None,
    }
}
