//! Finds a file's vertex classes and their members, in the debug information that clang writes into its IR.

use crate::ir::text::split_outside_brackets;
use foldhash::HashMap;

const BASES: [&str; 3] = ["poplar::Vertex", "poplar::MultiVertex", "poplar::SupervisorVertex"];

pub struct Class {
    /// As C++ takes it.
    pub spelling: String,
    /// As `addVertex` takes it.
    pub name: String,
    /// Those of its bases first.
    pub members: Vec<String>,
}

/// Each class that derives from one of Poplar's and has a `compute`.
pub fn find(ir: &str) -> Vec<Class> {
    let nodes = Nodes::parse(ir);
    let enumerators = nodes.enumerators();
    let mut classes = Vec::new();
    for node in nodes.composites().filter(|node| matches!(node.tag(), "DW_TAG_class_type" | "DW_TAG_structure_type")) {
        let mut lineage = Lineage::default();
        nodes.trace(node, &mut lineage);
        if let Some(spelling) = nodes.full_name(node).filter(|_| lineage.is_vertex && lineage.computes) {
            let spelling = spelling.replace("(anonymous namespace)::", "");
            let name = vertex_name(&with_enumerators(&spelling, &enumerators));
            classes.push(Class { spelling, name, members: lineage.members });
        }
    }
    classes.sort_by(|a, b| a.name.cmp(&b.name));
    classes.dedup_by(|a, b| a.name == b.name);
    classes
}

/// The one way to write a vertex's name: with `half`, with no suffix on a number, and with spaces only between words.
pub fn vertex_name(spelling: &str) -> String {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut name = String::new();
    let mut rest = spelling.trim_start();
    while let Some(first) = rest.chars().next() {
        let len = if is_in_word(first) { rest.find(|next| !is_in_word(next)) } else { Some(first.len_utf8()) };
        let (token, after) = rest.split_at(len.unwrap_or(rest.len()));
        rest = after.trim_start();
        if is_in_word(first) && name.ends_with(is_in_word) {
            name.push(' ');
        }
        name += match token {
            "_Float16" => "half",
            "unsigned" if !rest.starts_with(is_in_word) => "unsigned int",
            _ if first.is_ascii_digit() => token.trim_end_matches(['U', 'L', 'u', 'l']),
            _ => token,
        };
    }
    name
}

/// Debug information writes an enumerator as a cast, such as `(Colour)2`.
fn with_enumerators(spelling: &str, enumerators: &HashMap<String, String>) -> String {
    let mut named = String::new();
    let mut rest = spelling;
    while let Some(start) = rest.find('(') {
        let end = rest[start..].find([',', '>']).map_or(rest.len(), |len| start + len);
        named += &rest[..start];
        named += enumerators.get(&rest[start..end]).map_or(&rest[start..end], String::as_str);
        rest = &rest[end..];
    }
    named + rest
}

/// What a class has, with all its bases.
#[derive(Default)]
struct Lineage {
    is_vertex: bool,
    computes: bool,
    members: Vec<String>,
}

/// The text of one node of metadata, after its number.
#[derive(Clone, Copy)]
struct Node<'a>(&'a str);

impl<'a> Node<'a> {
    fn is(self, kind: &str) -> bool {
        self.0.starts_with(kind)
    }

    fn get(self, key: &str) -> Option<&'a str> {
        let fields = self.0.split_once('(')?.1.strip_suffix(')')?;
        let value = |field: &'a str| field.strip_prefix(key)?.strip_prefix(": ");
        split_outside_brackets(fields, b',').into_iter().find_map(value).map(|value| value.trim_matches('"'))
    }

    fn tag(self) -> &'a str {
        self.get("tag").unwrap_or_default()
    }

    fn has_flag(self, flag: &str) -> bool {
        self.get("flags").is_some_and(|flags| flags.contains(flag))
    }
}

struct Nodes<'a>(HashMap<&'a str, Node<'a>>);

impl<'a> Nodes<'a> {
    fn parse(ir: &'a str) -> Self {
        let lines = ir.lines().filter(|line| line.starts_with('!')).filter_map(|line| line.split_once(" = "));
        Self(lines.map(|(number, text)| (number, Node(text.trim_start_matches("distinct ")))).collect())
    }

    fn composites(&self) -> impl Iterator<Item = Node<'a>> {
        self.0.values().copied().filter(|node| node.is("!DICompositeType"))
    }

    fn follow(&self, node: Node, key: &str) -> Option<Node<'a>> {
        self.0.get(node.get(key)?).copied()
    }

    fn elements(&self, node: Node) -> impl Iterator<Item = Node<'a>> {
        let list =
            self.follow(node, "elements").map_or("", |list| list.0.trim_start_matches("!{").trim_end_matches('}'));
        list.split(", ").filter_map(|number| self.0.get(number).copied())
    }

    /// `None` for what is local to a function, or has no name.
    fn full_name(&self, node: Node) -> Option<String> {
        let outer = match self.follow(node, "scope").filter(|scope| !scope.is("!DIFile")) {
            Some(scope) if scope.is("!DINamespace") || scope.is("!DICompositeType") => self.full_name(scope)?,
            Some(_) => return None,
            None => String::new(),
        };
        match node.get("name") {
            Some(name) if outer.is_empty() => Some(name.into()),
            Some(name) => Some(format!("{outer}::{name}")),
            None => node.is("!DINamespace").then_some(outer),
        }
    }

    fn trace(&self, class: Node, lineage: &mut Lineage) {
        // A base may be named through a typedef.
        if class.is("!DIDerivedType") {
            return self.follow(class, "baseType").into_iter().for_each(|base| self.trace(base, lineage));
        }
        let may_be_base = class.get("name").is_some_and(|name| name.ends_with("Vertex"));
        lineage.is_vertex |= may_be_base && self.full_name(class).is_some_and(|name| BASES.contains(&&*name));
        for element in self.elements(class) {
            let is_plain = !element.has_flag("DIFlagStaticMember") && !element.has_flag("DIFlagBitField");
            match (element.tag(), element.get("name")) {
                ("DW_TAG_inheritance", _) => self.trace(element, lineage),
                ("DW_TAG_member", Some(name)) if is_plain && !element.has_flag("DIFlagArtificial") => {
                    lineage.members.retain(|hidden| hidden != name);
                    lineage.members.push(name.into());
                }
                (_, Some("compute")) => lineage.computes = true,
                _ => {}
            }
        }
    }

    /// The full name of each enumerator, by its cast.
    fn enumerators(&self) -> HashMap<String, String> {
        let mut names = HashMap::default();
        for enumeration in self.composites().filter(|node| node.tag() == "DW_TAG_enumeration_type") {
            let Some(ty) = self.full_name(enumeration) else { continue };
            let outer = ty.rfind("::").map_or("", |end| &ty[..end + 2]);
            let scope = if enumeration.has_flag("DIFlagEnumClass") { format!("{ty}::") } else { outer.into() };
            for (name, value) in self.elements(enumeration).filter_map(|node| node.get("name").zip(node.get("value"))) {
                names.entry(format!("({ty}){value}")).or_insert_with(|| format!("{scope}{name}"));
            }
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use super::vertex_name;

    #[test]
    fn names_have_one_spelling() {
        assert_eq!(vertex_name(" a::B<_Float16, unsigned, C<4UL> >"), "a::B<half,unsigned int,C<4>>");
        assert_eq!(vertex_name("Sum2<unsigned  short , true>"), "Sum2<unsigned short,true>");
    }
}
