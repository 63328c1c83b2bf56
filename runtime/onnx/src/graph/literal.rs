//! Small tensors whose values the importer works with itself: shapes, axes, scales.

use crate::Element;
use tilerun_formats::check_memory;
use tilerun_model::{Array, Result, Values, bail, f16};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Literal {
    pub element: Element,
    pub shape: Vec<usize>,
    /// Each integer or bool, or the bits of each number as an `f32`. Moving elements about needs no case for each type.
    pub words: Vec<i64>,
}

/// The word for a number, rounded to a floating-point `element`.
pub fn float_word(element: Element, number: f32) -> i64 {
    let rounded = if element == Element::Half { f16::from_f32(number).to_f32() } else { number };
    rounded.to_bits().into()
}

/// The number in the word of a floating-point element.
pub fn word_float(word: i64) -> f32 {
    f32::from_bits(word as u32)
}

impl Literal {
    /// A result with more elements than this is left to the runtime's ops.
    pub const LARGEST_RESULT: usize = 4096;

    pub fn ints(shape: &[usize], words: Vec<i64>) -> Self {
        Self { element: Element::Int64, shape: shape.to_vec(), words }
    }

    /// The nearest elements to `numbers`.
    pub fn numbers(element: Element, shape: &[usize], numbers: impl IntoIterator<Item = f64>) -> Self {
        let word = |number: f64| match element {
            Element::Float | Element::Half => float_word(element, number as f32),
            Element::Int32 => (number as i32).into(),
            Element::Int8 => (number as i8).into(),
            Element::Uint8 => (number as u8).into(),
            Element::Int64 => number as i64,
            Element::Bool => (number > 0.0).into(),
        };
        Self { element, shape: shape.to_vec(), words: numbers.into_iter().map(word).collect() }
    }

    /// From elements as ONNX stores them.
    pub fn from_bytes(element: Element, shape: &[usize], bytes: &[u8]) -> Self {
        fn words<const SIZE: usize>(bytes: &[u8], word: impl Fn([u8; SIZE]) -> i64) -> Vec<i64> {
            bytes.as_chunks().0.iter().copied().map(word).collect()
        }
        let words = match element {
            Element::Float => words(bytes, |float| u32::from_le_bytes(float).into()),
            Element::Half => words(bytes, |half| float_word(element, f16::from_le_bytes(half).to_f32())),
            Element::Int32 => words(bytes, |int| i32::from_le_bytes(int).into()),
            Element::Int64 => words(bytes, i64::from_le_bytes),
            Element::Bool => words(bytes, |[flag]| (flag != 0).into()),
            Element::Int8 => words(bytes, |[byte]| (byte as i8).into()),
            Element::Uint8 => words(bytes, |[byte]| byte.into()),
        };
        Self { element, shape: shape.to_vec(), words }
    }

    /// From a dense array, as the runtime holds `element`.
    pub fn from_array(element: Element, array: &Array) -> Self {
        let stored = if element == Element::Bool { Element::Int32 } else { element };
        Self { element, ..Self::from_bytes(stored, array.outline().shape(), array.values().bytes()) }
    }

    /// As steps hold it.
    pub fn to_array(&self) -> Result<Array> {
        check_memory(size_of_val(&self.words[..]) as u64, "a table")?;
        let floats = self.words.iter().map(|&word| word_float(word));
        let values: Values = match self.element {
            Element::Float => floats.collect::<Vec<_>>().into(),
            Element::Half => floats.map(f16::from_f32).collect::<Vec<_>>().into(),
            Element::Int8 => self.words.iter().map(|&word| word as i8).collect::<Vec<_>>().into(),
            Element::Uint8 => self.words.iter().map(|&word| word as u8).collect::<Vec<_>>().into(),
            Element::Int32 | Element::Bool => self.words.iter().map(|&word| word as i32).collect::<Vec<_>>().into(),
            Element::Int64 => self.words.clone().into(),
        };
        Array::dense(&self.shape, values)
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn to_ints(&self) -> Result<Vec<i64>> {
        if self.element.is_float() {
            bail!("it must hold integers, not {}", self.element);
        }
        Ok(self.words.clone())
    }

    /// What one of its words stands for.
    pub fn number(&self, word: i64) -> f64 {
        if self.element.is_float() { word_float(word).into() } else { word as f64 }
    }

    /// [`number`](Self::number), unless that may be rounded.
    pub fn exact_number(&self, word: i64) -> Option<f64> {
        (self.element.is_float() || word.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then(|| self.number(word))
    }

    pub fn to_numbers(&self) -> Vec<f64> {
        self.words.iter().map(|&word| self.number(word)).collect()
    }
}
