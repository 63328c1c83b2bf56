//! Traces each pointer back to the field, the array or the vertex that it points into.

use super::{BOUNDED, ENTRY_PREFIX};
use crate::{
    ir::{Additions, Instruction, Module, Place, Type, global_in, parameter_bytes, type_of_global},
    running::{ANYWHERE, OWN_ARRAY, THE_VERTEX},
};
use foldhash::{HashMap, HashSet};

/// The first parameter of a vertex's entry point.
const VERTEX: &str = "%tilerun_self";

/// The memory that a pointer may reach, as two values of the IR.
#[derive(Clone, PartialEq, Eq)]
pub struct Bounds {
    pub base: String,
    pub extent: String,
    /// The value by whose place these two are known.
    pub known_by: String,
}

/// The extent of each global, and of the vertex itself, by its name.
pub type Objects = HashMap<String, String>;

pub fn objects(module: &Module) -> Objects {
    let object = |(symbol, text): (&str, &str)| {
        if symbol[1..].starts_with(ENTRY_PREFIX) {
            let bytes = parameter_bytes(text, VERTEX)?;
            return Some((VERTEX.into(), (bytes + THE_VERTEX).to_string()));
        }
        Some((symbol.into(), extent_of_array(type_of_global(text)?)))
    };
    module.symbols().filter_map(object).collect()
}

/// That of a local or a global array, as a constant of the IR.
fn extent_of_array(ty: Type) -> String {
    format!("add (i64 {}, i64 {OWN_ARRAY})", ty.size_constant())
}

pub struct Origins<'a> {
    objects: &'a Objects,
    definitions: &'a HashMap<&'a str, (Place, &'a Instruction)>,
    /// For the pointers that are chosen from several origins as the code runs.
    chosen: HashMap<&'a str, Bounds>,
}

impl<'a> Origins<'a> {
    pub fn new(definitions: &'a HashMap<&'a str, (Place, &'a Instruction)>, objects: &'a Objects) -> Self {
        Self { objects, definitions, chosen: HashMap::default() }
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
        let Some(&(_, instruction)) = self.definitions.get(origin) else {
            // A constant expression may point into a global.
            let name = global_in(origin).unwrap_or(origin);
            return Some(Bounds { base: name.into(), extent: self.objects.get(name)?.clone(), known_by: name.into() });
        };
        let (base, extent) = match instruction.call() {
            Some((BOUNDED, arguments)) => (arguments[0].value, arguments[1].value.to_owned()),
            None if instruction.opcode() == "alloca" && instruction.operands().len() == 1 => {
                (origin, extent_of_array(instruction.first_type()))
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
