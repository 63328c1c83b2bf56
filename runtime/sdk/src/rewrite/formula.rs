//! Reads a formula's text.

use crate::{Result, bail, ensure};
use serde_json::Value as Json;

pub(super) const MUL: &str = "popops.mul";
pub(super) const DIV: &str = "popops.div";

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Formula {
    Tensor(String),
    Number(f64),
    /// Any constant number.
    Parameter(String),
    /// A number times some factors, of which none is a number or a product.
    Product(f64, Vec<Formula>),
    Call {
        op: String,
        inputs: Vec<Formula>,
        options: Vec<(String, Setting)>,
    },
}

/// What a call asks of an option.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Setting {
    Is(Json),
    Parameter(String),
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text };
        let formula = parser.sum()?;
        ensure!(parser.rest.trim().is_empty(), "`{}` is left over", parser.rest.trim());
        ensure!(!formula.last_ops().is_empty(), "it applies no op");
        Ok(formula)
    }

    /// The ops of which one gives its result.
    pub fn last_ops(&self) -> Vec<String> {
        match self {
            Self::Product(..) => vec![MUL.into(), DIV.into()],
            Self::Call { op, .. } => vec![op.clone()],
            Self::Tensor(_) | Self::Number(_) | Self::Parameter(_) => Vec::new(),
        }
    }

    fn call(op: &str, inputs: Vec<Self>) -> Self {
        Self::Call { op: op.into(), inputs, options: Vec::new() }
    }

    fn times(self, other: Self) -> Self {
        let parts = |formula| match formula {
            Self::Product(number, factors) => (number, factors),
            Self::Number(number) => (number, Vec::new()),
            factor => (1.0, vec![factor]),
        };
        let (number, mut factors) = parts(self);
        let (other_number, more) = parts(other);
        factors.extend(more);
        if factors.is_empty() {
            Self::Number(number * other_number)
        } else {
            Self::Product(number * other_number, factors)
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// Takes `sign` if it comes next.
    fn takes(&mut self, sign: char) -> bool {
        let after = self.rest.trim_start().strip_prefix(sign);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn needs(&mut self, sign: char) -> Result<()> {
        ensure!(self.takes(sign), "`{sign}` must come before `{}`", self.rest.trim());
        Ok(())
    }

    /// A name or a number.
    fn word(&mut self) -> Result<&'a str> {
        let text = self.rest.trim_start();
        let is_number = text.starts_with(|first: char| first.is_ascii_digit());
        let belongs = |&(place, character): &(usize, char)| {
            let signs_exponent = is_number && matches!(character, '-' | '+') && text[..place].ends_with(['e', 'E']);
            character.is_alphanumeric() || matches!(character, '_' | '.') || signs_exponent
        };
        let end = text.char_indices().find(|next| !belongs(next)).map_or(text.len(), |(place, _)| place);
        ensure!(end > 0, "a name or a number must come before `{text}`");
        self.rest = &text[end..];
        Ok(&text[..end])
    }

    fn sum(&mut self) -> Result<Formula> {
        let mut sum = self.product()?;
        loop {
            let op = match () {
                () if self.takes('+') => "popops.add",
                () if self.takes('-') => "popops.sub",
                () => return Ok(sum),
            };
            sum = Formula::call(op, vec![sum, self.product()?]);
        }
    }

    fn product(&mut self) -> Result<Formula> {
        let mut product = self.factor()?;
        loop {
            if self.takes('*') {
                product = product.times(self.factor()?);
            } else if self.takes('/') {
                product = match self.factor()? {
                    Formula::Number(divisor) => product.times(Formula::Number(divisor.recip())),
                    // A model's graph spells it so.
                    divisor if product == Formula::Number(1.0) => Formula::call("popops.reciprocal", vec![divisor]),
                    divisor => Formula::call(DIV, vec![product, divisor]),
                };
            } else {
                return Ok(product);
            }
        }
    }

    fn factor(&mut self) -> Result<Formula> {
        if self.takes('(') {
            let inner = self.sum()?;
            return self.needs(')').map(|()| inner);
        }
        if self.takes('-') {
            return Ok(match self.factor()? {
                Formula::Number(number) => Formula::Number(-number),
                other => Formula::call("popops.neg", vec![other]),
            });
        }
        if self.takes('$') {
            return Ok(Formula::Parameter(self.word()?.into()));
        }
        let word = self.word()?;
        if self.takes('(') {
            return self.call(word);
        }
        match word.parse() {
            Ok(number) => Ok(Formula::Number(number)),
            Err(_) if word.starts_with(|first: char| first.is_ascii_digit()) => bail!("`{word}` is no number"),
            Err(_) => Ok(Formula::Tensor(word.into())),
        }
    }

    /// The rest of a call, after its opening bracket.
    fn call(&mut self, name: &str) -> Result<Formula> {
        let op = if name.contains('.') { name.into() } else { format!("popops.{name}") };
        let mut inputs = Vec::new();
        let mut options = Vec::new();
        loop {
            match self.sum()? {
                Formula::Tensor(option) if self.takes('=') => options.push((option, self.setting()?)),
                input => inputs.push(input),
            }
            if !self.takes(',') {
                return self.needs(')').map(|()| Formula::Call { op, inputs, options });
            }
        }
    }

    fn setting(&mut self) -> Result<Setting> {
        Ok(match self.sum()? {
            Formula::Parameter(name) => Setting::Parameter(name),
            Formula::Number(number) => Setting::Is(number.into()),
            Formula::Tensor(word) => Setting::Is(word.parse::<bool>().map_or_else(|_| word.into(), Json::from)),
            _ => bail!("an option must be a number, a word or a `$name`"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_have_one_form_however_they_are_written() {
        let parsed = |text| Formula::parse(text).unwrap();
        assert_eq!(parsed("x * (y / 4) * 2"), parsed("0.5*x*y"));
        assert_eq!(parsed("1 / sqrt(x + 1e-5)"), parsed("reciprocal(popops.sqrt(x + 0.00001))"));
    }

    #[test]
    fn a_mistake_is_named() {
        let mistakes = [("x", "no op"), ("tanh(x", "`)`"), ("x + ", "a name"), ("x y", "`y`"), ("2x * y", "`2x`")];
        for (text, cause) in mistakes {
            let message = Formula::parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
