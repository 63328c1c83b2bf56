//! Works out, before a loop starts, what a value that steps evenly will be in its first and its last round.

use crate::ir::{Additions, Counter, Induction, PROMISES, Place, Type, text};
use foldhash::HashMap;

pub struct Rounds<'a> {
    induction: Induction<'a>,
    /// The end of the loop's entrance, where all this is worked out.
    pub place: Place,
    /// The number of the last round.
    last: String,
    /// By round and by name.
    known: HashMap<(String, String), String>,
}

impl<'a> Rounds<'a> {
    /// `None` unless the loop's rounds can be counted.
    pub fn new(induction: Induction<'a>, additions: &mut Additions) -> Option<Self> {
        let counter = induction.counter()?;
        let relation = relation(&counter)?;
        let place = induction.function.end_of(induction.inside.entrance?);
        let mut rounds = Self { induction, place, last: String::new(), known: HashMap::default() };

        let stepping = ["0", "1"].map(|round| rounds.value_in(round, counter.stepping, additions));
        let [first, second, bound] =
            [&stepping[0], &stepping[1], counter.bound].map(|value| rounds.widened(counter.ty, value, additions));
        let holds = rounds.value_in("0", counter.condition, additions);
        let goes_on = additions.value(place, &format!("icmp eq i1 {holds}, {}", counter.goes_on_if));
        let bits = counter.ty.lane_bits()?;
        let is_signed = counter.predicate.starts_with('s');
        let call = format!(
            "call i64 @tilerun_last_round(i64 {first}, i64 {second}, i64 {bound}, i32 {bits}, i32 {relation}, \
             i1 zeroext {is_signed}, i1 zeroext {goes_on})"
        );
        rounds.last = additions.value(place, &call);
        Some(rounds)
    }

    /// A value in the first round and in the last.
    pub fn extremes(&mut self, value: &str, additions: &mut Additions) -> [String; 2] {
        ["0".to_owned(), self.last.clone()].map(|round| self.value_in(&round, value, additions))
    }

    fn value_in(&mut self, round: &str, value: &str, additions: &mut Additions) -> String {
        let Some(instruction) = self.induction.within(value) else { return value.into() };
        let key = (round.to_owned(), value.to_owned());
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let result = match self.induction.ends_of(value).filter(|_| instruction.opcode() == "phi") {
            Some([first, _]) if round == "0" => first.into(),
            Some([first, next]) => {
                let second = self.value_in("0", next, additions);
                self.extrapolate(instruction.first_type(), [first, &second], round, additions)
            }
            None => {
                let mut words = text::words(&instruction.text);
                // A round that is out of range may break them.
                words.retain(|word| !PROMISES.contains(word));
                let copy = text::rename(&words.join(" "), |name| Some(self.value_in(round, name, additions)));
                additions.value(self.place, &copy)
            }
        };
        self.known.insert(key, result.clone());
        result
    }

    /// `first + round · (second - first)`
    fn extrapolate(&self, ty: Type, ends: [&str; 2], round: &str, additions: &mut Additions) -> String {
        let [first, second] = ends.map(|value| self.widened(ty, value, additions));
        let step = additions.value(self.place, &format!("sub i64 {second}, {first}"));
        let mut way = additions.value(self.place, &format!("mul i64 {step}, {round}"));
        if ty.0 == "ptr" {
            return additions.value(self.place, &format!("getelementptr i8, ptr {}, i64 {way}", ends[0]));
        }
        if ty.0 != "i64" {
            way = additions.value(self.place, &format!("trunc i64 {way} to {ty}"));
        }
        additions.value(self.place, &format!("add {ty} {}, {way}", ends[0]))
    }

    fn widened(&self, ty: Type, value: &str, additions: &mut Additions) -> String {
        match ty.0 {
            "i64" => value.into(),
            "ptr" => additions.value(self.place, &format!("ptrtoint ptr {value} to i64")),
            _ => additions.value(self.place, &format!("zext {ty} {value} to i64")),
        }
    }
}

/// How the stepping value stands to the bound while the loop goes on, as a `Relation` of `checks.hpp`.
fn relation(counter: &Counter) -> Option<usize> {
    const RELATIONS: [&str; 5] = ["ne", "lt", "le", "gt", "ge"];
    let swap = |pairs: &[[&'static str; 2]], name: &str| {
        pairs.iter().find_map(|&[a, b]| [(a, b), (b, a)].into_iter().find(|&(from, _)| from == name)).map(|(_, to)| to)
    };
    let mut name = counter.predicate.trim_start_matches(['u', 's']);
    if !counter.goes_on_if {
        name = swap(&[["eq", "ne"], ["lt", "ge"], ["le", "gt"]], name)?;
    }
    if counter.is_turned {
        name = swap(&[["lt", "gt"], ["le", "ge"]], name).unwrap_or(name);
    }
    RELATIONS.iter().position(|&known| known == name)
}
