//! Traces each pointer back to the field or the local array that it points into.

use super::BOUNDED;
use crate::{
    ir::{Additions, Instruction, Place},
    running::{ANYWHERE, LOCAL_ARRAY},
};
use foldhash::{HashMap, HashSet};

/// The memory that a pointer may reach, as two values of the IR.
#[derive(Clone, PartialEq, Eq)]
pub struct Bounds {
    pub base: String,
    pub extent: String,
    /// The value by whose place these two are known.
    pub known_by: String,
}

pub struct Origins<'a> {
    definitions: &'a HashMap<&'a str, (Place, &'a Instruction)>,
    /// For the pointers that are chosen from several origins as the code runs.
    chosen: HashMap<&'a str, Bounds>,
}

impl<'a> Origins<'a> {
    pub fn new(definitions: &'a HashMap<&'a str, (Place, &'a Instruction)>) -> Self {
        Self { definitions, chosen: HashMap::default() }
    }

    /// The pointers that one is made from, which are none for an origin.
    fn sources(&self, pointer: &str) -> Vec<&'a str> {
        let Some(&(_, instruction)) = self.definitions.get(pointer) else { return Vec::new() };
        let operands = instruction.operands();
        match instruction.opcode() {
            "getelementptr" => vec![operands[1].value],
            "freeze" => vec![operands[0].value],
            "select" => vec![operands[1].value, operands[2].value],
            "phi" => instruction.incoming().into_iter().map(|(value, _)| value).collect(),
            _ => Vec::new(),
        }
    }

    fn origins(&self, pointer: &'a str) -> Vec<&'a str> {
        let mut origins = Vec::new();
        let mut seen = HashSet::default();
        let mut pending = vec![pointer];
        while let Some(pointer) = pending.pop() {
            if seen.insert(pointer) {
                let sources = self.sources(pointer);
                origins.extend(sources.is_empty().then_some(pointer));
                pending.extend(sources);
            }
        }
        origins
    }

    fn bounds_of_origin(&self, origin: &str) -> Option<Bounds> {
        let &(_, instruction) = self.definitions.get(origin)?;
        let (base, extent) = match instruction.call() {
            Some((BOUNDED, arguments)) => (arguments[0].value, arguments[1].value.to_owned()),
            None if instruction.opcode() == "alloca" && instruction.operands().len() == 1 => {
                (origin, format!("add (i64 {}, i64 {LOCAL_ARRAY})", instruction.first_type().size_constant()))
            }
            _ => return None,
        };
        Some(Bounds { base: base.into(), extent, known_by: origin.into() })
    }

    /// `None` if nothing is known of where the pointer comes from.
    pub fn bounds(&mut self, pointer: &'a str, additions: &mut Additions) -> Option<Bounds> {
        let origins = self.origins(pointer);
        let first_known = origins.iter().find_map(|origin| self.bounds_of_origin(origin))?;
        if origins.len() == 1 {
            return Some(first_known);
        }
        if let Some(known) = self.chosen.get(pointer) {
            return Some(known.clone());
        }
        let (place, instruction) = self.definitions[pointer];
        let sources = self.sources(pointer);
        if !matches!(instruction.opcode(), "phi" | "select") {
            return self.bounds(sources[0], additions);
        }
        // The bounds are chosen just as the pointer is. A loop leads back here, so they are named first.
        let own = Bounds { base: additions.new_name(), extent: additions.new_name(), known_by: pointer.into() };
        self.chosen.insert(pointer, own.clone());
        let (bases, extents): (Vec<_>, Vec<_>) = (sources.into_iter())
            .map(|source| self.bounds(source, additions))
            .map(|bounds| bounds.map_or(("null".into(), ANYWHERE.to_string()), |bounds| (bounds.base, bounds.extent)))
            .unzip();
        for (name, ty, values) in [(&own.base, "ptr", bases), (&own.extent, "i64", extents)] {
            additions.line(place, &format!("{name} = {}", same_choice(instruction, ty, &values)));
        }
        Some(own)
    }
}

/// A phi or a select like `choice`, among other values.
fn same_choice(choice: &Instruction, ty: &str, values: &[String]) -> String {
    if choice.opcode() == "select" {
        return format!("select i1 {}, {ty} {}, {ty} {}", choice.operands()[0].value, values[0], values[1]);
    }
    let pairs = values.iter().zip(choice.incoming()).map(|(value, (_, block))| format!("[ {value}, {block} ]"));
    format!("phi {ty} {}", pairs.collect::<Vec<_>>().join(", "))
}
