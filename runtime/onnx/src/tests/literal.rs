//! Small tensors that tests write out.

use crate::Element;
use tilerun::{Array, Bool, f16};
use tilerun_graph::Weight;

#[derive(Debug, Clone)]
pub struct Literal {
    pub element: Element,
    pub shape: Vec<usize>,
    /// Each integer or bool, or the bits of each real number as an `f32`.
    pub words: Vec<i64>,
}

impl Literal {
    /// The nearest elements to `numbers`.
    pub fn numbers(element: Element, shape: &[usize], numbers: impl IntoIterator<Item = f64>) -> Self {
        let word = |number: f64| match element {
            Element::Float => (number as f32).to_bits().into(),
            Element::Half => f16::from_f32(number as f32).to_f32().to_bits().into(),
            _ => number as i64,
        };
        Self { element, shape: shape.to_vec(), words: numbers.into_iter().map(word).collect() }
    }

    pub fn to_numbers(&self) -> Vec<f64> {
        let number =
            |&word: &i64| if self.element.is_float() { f32::from_bits(word as u32).into() } else { word as f64 };
        self.words.iter().map(number).collect()
    }

    /// As a model's input or output has it.
    pub fn to_array(&self) -> Array {
        let dtype = self.element.dtype();
        let array = match self.element {
            Element::Bool => {
                Array::dense(&self.shape, self.words.iter().map(|&word| Bool::from(word != 0)).collect::<Vec<_>>())
            }
            _ if dtype.is_float() => Weight::of_numbers(dtype, &self.shape, self.to_numbers()).unwrap().dense(),
            _ => Weight::of_integers(dtype, &self.shape, self.words.clone()).unwrap().dense(),
        };
        array.unwrap()
    }
}
