//! The banner and the size line.

use crate::{
    decimal,
    message::excerpt,
    text::{self, Chunks},
};
use tilerun_model::{Context, Result, bail, ensure, limits};

const BANNER: &str = "a banner such as `%%MatrixMarket matrix coordinate real general`";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Field {
    Real,
    Integer,
    Pattern,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
}

pub(super) struct Header {
    pub coordinate: bool,
    pub field: Field,
    pub symmetry: Symmetry,
    pub shape: [usize; 2],
    /// How many lines of data must follow.
    pub count: usize,
    /// The number of the size line.
    pub line: usize,
}

impl Header {
    pub fn read(chunks: &mut Chunks<'_>) -> Result<Self> {
        let mut line = 0;
        let Some((coordinate, field, symmetry)) = chunks.find_line(&mut line, banner)? else {
            bail!("the file is empty; expected {BANNER}")
        };
        let sizes = chunks.find_line(&mut line, |line| Ok(content(line).map(str::to_owned)))?;
        let Some(sizes) = sizes else { bail!("the file ends after line {line}, before the line that gives the size") };
        let header = Self { coordinate, field, symmetry, shape: [0; 2], count: 0, line };
        header.with_sizes(&sizes).context(|| format!("line {line}"))
    }

    fn with_sizes(self, line: &str) -> Result<Self> {
        let sizes: Option<Vec<_>> = line.split_whitespace().take(4).map(decimal::size).collect();
        let (shape, count) = match (self.coordinate, sizes.as_deref()) {
            (true, Some(&[rows, cols, count])) => {
                ensure!(count <= limits::BLOCKS, "{count} entries are more than the limit of {}", limits::BLOCKS);
                ([rows, cols], count)
            }
            (false, Some(&[rows, cols])) => {
                let all = limits::element_count(&[rows, cols])?;
                let count = match self.symmetry {
                    Symmetry::General => all,
                    Symmetry::Symmetric => (all + rows) / 2,
                    Symmetry::Skew => all.saturating_sub(rows) / 2,
                };
                ([rows, cols], count)
            }
            (true, _) => bail!("expected the numbers of rows, columns and entries, found `{}`", excerpt(line)),
            (false, _) => bail!("expected the numbers of rows and columns, found `{}`", excerpt(line)),
        };
        limits::check_dimensions(&shape)?;
        let [rows, cols] = shape;
        ensure!(
            self.symmetry == Symmetry::General || rows == cols,
            "a symmetric or skew-symmetric matrix must be square, not {rows}x{cols}"
        );
        Ok(Self { shape, count, ..self })
    }
}

/// A line without its comment, unless that leaves nothing.
pub(super) fn content(line: &str) -> Option<&str> {
    let content = line.split('%').next()?.trim_matches(text::is_blank);
    (!content.is_empty()).then_some(content)
}

fn banner(line: &str) -> Result<Option<(bool, Field, Symmetry)>> {
    let line = line.trim();
    if line.is_empty() {
        return Ok(None);
    }
    let lower = line.trim_start_matches('%').to_lowercase();
    let words: Vec<_> = lower.split_whitespace().take(6).collect();
    let ["matrixmarket", object, format, field, symmetry] = words[..] else {
        bail!("expected {BANNER}, found `{}`", excerpt(line))
    };
    ensure!(object == "matrix", "expected `matrix`, found `{}`", excerpt(object));
    let coordinate = match format {
        "coordinate" => true,
        "array" => false,
        _ => bail!("expected `coordinate` or `array`, found `{}`", excerpt(format)),
    };
    let field = match field {
        "real" | "double" => Field::Real,
        "integer" | "unsigned-integer" => Field::Integer,
        "pattern" if coordinate => Field::Pattern,
        "pattern" => bail!("a `pattern` matrix must be `coordinate`, not `array`"),
        "complex" => bail!("complex matrices are not supported; save the real or the imaginary part"),
        _ => bail!("expected `real`, `integer` or `pattern`, found `{}`", excerpt(field)),
    };
    let symmetry = match symmetry {
        "general" => Symmetry::General,
        "symmetric" | "hermitian" => Symmetry::Symmetric,
        "skew-symmetric" => Symmetry::Skew,
        _ => bail!("expected `general`, `symmetric` or `skew-symmetric`, found `{}`", excerpt(symmetry)),
    };
    Ok(Some((coordinate, field, symmetry)))
}
