//! A node's attributes.

use crate::{
    file::proto::{AttributeProto, attribute_kind},
    network::Block,
    text::quoted,
};
use serde_json::{Value as Json, json};
use tilerun_graph::Weight;
use tilerun_model::{Result, bail};

pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Weight),
    Graph(Block),
    /// A type, or a tensor or a graph that has not been read.
    Other,
}

pub struct Attributes(pub Vec<(String, Attribute)>);

impl Attributes {
    /// All but the tensors and the graphs, which are [`Attribute::Other`] until they are read.
    pub fn new(attributes: &[AttributeProto]) -> Self {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let value = |attribute: &AttributeProto| match attribute.kind {
            attribute_kind::INT => Attribute::Int(attribute.int),
            attribute_kind::FLOAT => Attribute::Float(attribute.float),
            attribute_kind::TEXT => Attribute::Text(text(&attribute.text)),
            attribute_kind::INTS => Attribute::Ints(attribute.ints.clone()),
            attribute_kind::FLOATS => Attribute::Floats(attribute.floats.clone()),
            attribute_kind::TEXTS => Attribute::Texts(attribute.texts.iter().map(text).collect()),
            _ => Attribute::Other,
        };
        Self(attributes.iter().map(|attribute| (attribute.name.clone(), value(attribute))).collect())
    }

    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        match self.get(name) {
            None => Ok(None),
            Some(Attribute::Int(int)) => Ok(Some(*int)),
            Some(_) => bail!("attribute `{name}` must be an integer"),
        }
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        let Some(int) = self.optional_int(name)? else { bail!("attribute `{name}` is missing") };
        Ok(int)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        match self.get(name) {
            None => Ok(default),
            Some(Attribute::Float(float)) => Ok((*float).into()),
            Some(Attribute::Int(int)) => Ok(*int as f64),
            Some(_) => bail!("attribute `{name}` must be a number"),
        }
    }

    pub fn ints(&self, name: &str) -> Result<Option<&[i64]>> {
        match self.get(name) {
            None => Ok(None),
            Some(Attribute::Ints(ints)) => Ok(Some(ints)),
            Some(_) => bail!("attribute `{name}` must be a list of integers"),
        }
    }

    /// Some attributes, as an op's options of the same names.
    pub fn options(&self, names: &[&str]) -> Result<Json> {
        let mut options = json!({});
        for &name in names {
            options[name] = match self.get(name) {
                None => continue,
                Some(Attribute::Int(int)) => json!(int),
                Some(Attribute::Float(float)) if float.is_finite() => json!(float),
                Some(Attribute::Text(text)) => json!(text),
                Some(Attribute::Floats(floats)) => json!(floats),
                Some(Attribute::Texts(texts)) => json!(texts),
                Some(_) => bail!("attribute `{name}` must be a finite number, a string or a list of them"),
            };
        }
        Ok(options)
    }

    pub fn body(&self, name: &str) -> Result<&Block> {
        let Some(Attribute::Graph(block)) = self.get(name) else { bail!("attribute `{name}` must be a graph") };
        Ok(block)
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        match self.get(name) {
            None => Ok(Vec::new()),
            Some(Attribute::Floats(floats)) => Ok(floats.iter().map(|&float| float.into()).collect()),
            Some(_) => bail!("attribute `{name}` must be a list of numbers"),
        }
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        let Some(Attribute::Text(text)) = self.get(name) else { bail!("attribute `{name}` must be a string") };
        Ok(text)
    }

    /// What the attribute's word stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = match self.get(name) {
            None => return Ok(choices[0].1),
            Some(Attribute::Text(word)) => word,
            Some(_) => bail!("attribute `{name}` must be a string"),
        };
        match choices.iter().find(|(known, _)| known == word) {
            Some(&(_, meaning)) => Ok(meaning),
            None => bail!("`{name}` cannot be {}", quoted(word)),
        }
    }
}
