//! One instruction, and the types of its operands.

use super::text;
use std::fmt;

/// Words by which an operation promises not to overflow.
pub const PROMISES: [&str; 8] = ["nuw", "nsw", "nusw", "inbounds", "exact", "nneg", "disjoint", "samesign"];

#[derive(Clone)]
pub struct Instruction {
    /// With its `%`.
    pub result: Option<String>,
    /// All that follows the result.
    pub text: String,
}

/// A type, as it is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type<'a>(pub &'a str);

/// A value, and the type that was written before it. The second operand of a sum, for one, has none.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub ty: Type<'a>,
    pub value: &'a str,
}

impl<'a> Type<'a> {
    /// The first type among some words.
    fn first_in(text: &'a str) -> Self {
        let is_type = |word: &&str| word.starts_with(['<', '[', '{', '%']) || Type(word).lane_bits().is_some();
        Self(text::words(text).into_iter().find(is_type).unwrap_or("void"))
    }

    /// The lanes of a vector and their type, or else one and this type.
    fn split(self) -> (u64, &'a str) {
        let inside = self.0.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
        let vector = inside.and_then(|inside| inside.split_once(" x "));
        vector.and_then(|(lanes, lane)| Some((lanes.parse().ok()?, lane))).unwrap_or((1, self.0))
    }

    pub fn lanes(self) -> u64 {
        self.split().0
    }

    pub fn lane(self) -> &'a str {
        self.split().1
    }

    pub fn is_real(self) -> bool {
        matches!(self.lane(), "half" | "float" | "double")
    }

    pub fn lane_bits(self) -> Option<u64> {
        match self.lane() {
            "half" => Some(16),
            "float" => Some(32),
            "double" | "ptr" => Some(64),
            other => other.strip_prefix('i')?.parse().ok(),
        }
    }

    /// Those of a number or a vector.
    pub fn bytes(self) -> Option<u64> {
        self.lane_bits().map(|bits| (bits * self.lanes()).div_ceil(8))
    }

    /// The bytes of any type, as a constant of the IR.
    pub fn size_constant(self) -> String {
        let measured = || format!("ptrtoint (ptr getelementptr ({self}, ptr null, i32 1) to i64)");
        self.bytes().map_or_else(measured, |bytes| bytes.to_string())
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl<'a> Operand<'a> {
    fn parse(part: &'a str) -> Self {
        let words = text::words(part);
        // A conversion goes on with `to` and a type.
        let end = words.iter().position(|&word| word == "to").unwrap_or(words.len());
        let value = match words[..end] {
            [.., last] if last.starts_with('(') => constant_expression(part, &words[..end]),
            [.., last] => last,
            [] => "",
        };
        Self { ty: Type::first_in(part), value }
    }

    pub fn constant(self) -> Option<i128> {
        self.value.parse().ok()
    }
}

/// The operation, its flags and its operands in brackets, with which the `words` of `part` end.
fn constant_expression<'a>(part: &'a str, words: &[&'a str]) -> &'a str {
    let is_flag = |word: &str| PROMISES.contains(&word) || word.starts_with("inrange(");
    let (operands, before) = words.split_last().expect("it ends with its operands");
    let operation = before.iter().rfind(|word| !is_flag(word)).unwrap_or(operands);
    let place = |word: &str| word.as_ptr().addr() - part.as_ptr().addr();
    &part[place(operation)..place(operands) + operands.len()]
}

impl Instruction {
    pub fn parse(line: &str) -> Self {
        let line = line.trim();
        match line.split_once(" = ").filter(|_| line.starts_with('%')) {
            Some((result, text)) => Self { result: Some(result.into()), text: text.into() },
            None => Self { result: None, text: line.into() },
        }
    }

    pub fn opcode(&self) -> &str {
        let mut words = self.text.split(' ');
        words.find(|word| !word.ends_with("tail")).unwrap_or_default()
    }

    /// What the commas divide it into, without its alignment and its metadata.
    pub fn operands(&self) -> Vec<Operand<'_>> {
        let parts = text::split_outside_brackets(&self.text, b',').into_iter();
        parts.filter(|part| !part.starts_with('!') && !part.starts_with("align ")).map(Operand::parse).collect()
    }

    /// The first type that it names: that of its operands, of what it loads or stores, or of a call's result.
    pub fn first_type(&self) -> Type<'_> {
        let head = text::split_outside_brackets(&self.text, b',').into_iter().next();
        Type::first_in(head.unwrap_or_default())
    }

    /// The type that a conversion gives.
    pub fn converted_type(&self) -> Type<'_> {
        let head = text::split_outside_brackets(&self.text, b',')[0];
        Type::first_in(head.rsplit_once(" to ").map_or("", |(_, ty)| ty))
    }

    /// The local names in it, which may be values, blocks or types.
    pub fn local_names(&self) -> impl Iterator<Item = &str> {
        text::names(&self.text, '%').map(|(_, name)| name)
    }

    /// For a call: the function, with its sigil, and the arguments.
    pub fn call(&self) -> Option<(&str, Vec<Operand<'_>>)> {
        if self.opcode() != "call" {
            return None;
        }
        let is_call = |word: &&str| word.starts_with(['@', '%']) && word.ends_with(')');
        let word = text::words(&self.text).into_iter().map(|word| word.trim_end_matches(',')).find(is_call)?;
        let (_, callee) = text::names(word, word.chars().next()?).next()?;
        let arguments = word.get(callee.len() + 1..word.len() - 1)?;
        Some((callee, text::split_outside_brackets(arguments, b',').into_iter().map(Operand::parse).collect()))
    }

    pub fn callee(&self) -> Option<&str> {
        self.call().map(|(callee, _)| callee)
    }

    /// For a phi: each value as it is written, and the block that it comes from.
    pub fn incoming(&self) -> Vec<(&str, &str)> {
        let parts = text::split_outside_brackets(&self.text, b',').into_iter();
        let pairs = parts.filter_map(|part| text::words(part).pop()?.strip_prefix('[')?.strip_suffix(']'));
        pairs.filter_map(|pair| pair.rsplit_once(',')).map(|(value, block)| (value.trim(), block.trim())).collect()
    }

    /// The blocks that it may go to.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        let labels = text::names(&self.text, '%').filter(|&(start, _)| self.text[..start].ends_with("label "));
        labels.map(|(_, name)| name)
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.result {
            Some(result) => write!(f, "{result} = {}", self.text),
            None => f.write_str(&self.text),
        }
    }
}
