//! A function's blocks, and what a pass adds to them.

use super::Instruction;
use foldhash::HashMap;
use std::fmt;

pub struct Function {
    header: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// With a `%`, as branches write it.
    pub label: String,
    pub instructions: Vec<Instruction>,
}

/// Where an instruction is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub block: usize,
    pub index: usize,
}

impl Function {
    /// Every block must have a label, as it does if clang keeps the names of values.
    pub(super) fn parse(text: &str) -> Self {
        let mut lines = text.lines();
        let header = lines.next().unwrap_or_default().into();
        let mut blocks: Vec<Block> = Vec::new();
        while let Some(line) = lines.next().filter(|&line| line != "}") {
            if let Some(block) = blocks.last_mut().filter(|_| line.starts_with("  ")) {
                let mut whole = line.to_owned();
                // A switch has a line for each case.
                let mut is_open = line.ends_with('[');
                while let Some(case) = is_open.then(|| lines.next()).flatten() {
                    whole += case;
                    is_open = !case.trim_start().starts_with(']');
                }
                block.instructions.push(Instruction::parse(&whole));
            } else if let Some((label, _)) = line.split(';').next().and_then(|head| head.rsplit_once(':')) {
                blocks.push(Block { label: format!("%{label}"), instructions: Vec::new() });
            }
        }
        Self { header, blocks }
    }

    pub fn instructions(&self) -> impl Iterator<Item = (Place, &Instruction)> {
        self.blocks.iter().enumerate().flat_map(|(block, found)| {
            found.instructions.iter().enumerate().map(move |(index, instruction)| (Place { block, index }, instruction))
        })
    }

    pub fn instructions_mut(&mut self) -> impl Iterator<Item = &mut Instruction> {
        self.blocks.iter_mut().flat_map(|block| &mut block.instructions)
    }

    /// The instruction that gives each value.
    pub fn definitions(&self) -> HashMap<&str, (Place, &Instruction)> {
        self.instructions().filter_map(|found| Some((found.1.result.as_deref()?, found))).collect()
    }

    /// The place of a block's last instruction, which says where to go next.
    pub fn end_of(&self, block: usize) -> Place {
        Place { block, index: self.blocks[block].instructions.len() - 1 }
    }

    pub fn at(&self, place: Place) -> &Instruction {
        &self.blocks[place.block].instructions[place.index]
    }

    pub fn add(&mut self, mut additions: Additions) {
        for (block, found) in self.blocks.iter_mut().enumerate() {
            for (index, old) in std::mem::take(&mut found.instructions).into_iter().enumerate() {
                found.instructions.extend(additions.before.remove(&Place { block, index }).into_iter().flatten());
                found.instructions.push(old);
            }
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.header)?;
        for block in &self.blocks {
            writeln!(f, "{}:", &block.label[1..])?;
            block.instructions.iter().try_for_each(|instruction| writeln!(f, "  {instruction}"))?;
        }
        writeln!(f, "}}")
    }
}

/// Instructions that a pass has made, and the places that they go before.
pub struct Additions {
    /// Starts the names of their values, and is the pass's own.
    prefix: &'static str,
    names: usize,
    before: HashMap<Place, Vec<Instruction>>,
}

impl Additions {
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, names: 0, before: HashMap::default() }
    }

    pub fn new_name(&mut self) -> String {
        self.names += 1;
        format!("%tilerun.{}.{}", self.prefix, self.names)
    }

    /// Adds a whole line.
    pub fn line(&mut self, place: Place, line: &str) {
        self.before.entry(place).or_default().push(Instruction::parse(line));
    }

    /// Adds an instruction that has a result, and returns the name of that.
    pub fn value(&mut self, place: Place, text: &str) -> String {
        let name = self.new_name();
        self.line(place, &format!("{name} = {text}"));
        name
    }
}
