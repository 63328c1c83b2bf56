//! An op with its options, among which there may be open sizes.

use crate::{Result, Size, plugins::Item};
use serde_json::{Map, Value};
use std::{fmt::Write, sync::Arc};
use tilerun_model::bail;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub op: Item,
    /// The options as JSON, cut wherever an open size goes.
    texts: Vec<Arc<str>>,
    /// One fewer than the texts.
    sizes: Vec<Size>,
}

impl Call {
    pub fn new(op: Item, options: &Map<String, Value>) -> Self {
        let mut call = Self { op, texts: Vec::new(), sizes: Vec::new() };
        let mut text = String::new();
        call.write_object(options, &mut text);
        call.texts.push(text.into());
        call
    }

    fn write_object(&mut self, object: &Map<String, Value>, text: &mut String) {
        text.push('{');
        for (place, (name, value)) in object.iter().enumerate() {
            let comma = if place > 0 { "," } else { "" };
            *text += &format!("{comma}{}:", Value::from(name.as_str()));
            self.write(value, text);
        }
        text.push('}');
    }

    fn write(&mut self, value: &Value, text: &mut String) {
        match value {
            _ if let Some(size) = Size::open_in(value) => {
                self.texts.push(std::mem::take(text).into());
                self.sizes.push(size);
            }
            Value::Object(object) => self.write_object(object, text),
            Value::Array(items) => {
                text.push('[');
                for (place, item) in items.iter().enumerate() {
                    *text += if place > 0 { "," } else { "" };
                    self.write(item, text);
                }
                text.push(']');
            }
            plain => *text += &plain.to_string(),
        }
    }

    /// The options as JSON, for these values of the symbols.
    pub fn options(&self, symbols: &[i64]) -> Result<Arc<str>> {
        if self.sizes.is_empty() {
            return Ok(self.texts[0].clone());
        }
        let mut options = String::from(&*self.texts[0]);
        for (size, text) in self.sizes.iter().zip(&self.texts[1..]) {
            write!(options, "{}{text}", evaluate(size, symbols)?).expect("a string takes any text");
        }
        Ok(options.into())
    }
}

pub(super) fn evaluate(size: &Size, symbols: &[i64]) -> Result<i64> {
    let Some(value) = size.evaluate(symbols) else { bail!("the size {size} is too large, or divides by zero") };
    Ok(value)
}
