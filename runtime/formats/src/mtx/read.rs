//! The entries. Each line is tried the quick way first; any other spelling, and every error, goes the careful way.

use super::header::{Field, Header, Symmetry, content};
use crate::{
    decimal,
    element::{Bits, Buffer, Conversion, Number, decode},
    entries::{Assembly, Entries},
    memory,
    message::excerpt,
    repeats::Repeats,
    text::{self, Chunks, Lines, TextFile, after_blanks},
};
use tilerun_model::{Array, Context, DType, Result, bail, ensure};

pub(crate) fn read(file: &TextFile, dtype: Option<DType>) -> Result<Array> {
    let mut chunks = Chunks::new(file.read_from_start()?, &[]);
    let conversion = Conversion::new(dtype, DType::Float);
    let reader = Reader { header: Header::read(&mut chunks)?, conversion, bytes: file.estimated_length() };
    if reader.header.coordinate { reader.sparse(chunks, file) } else { reader.dense(chunks) }
}

struct Reader {
    header: Header,
    conversion: Conversion,
    /// About how long the text is.
    bytes: u64,
}

/// What one thread has found in a coordinate file.
#[derive(Clone)]
struct Found {
    entries: Entries,
    lines: usize,
    /// Whether a symmetric file had entries below and above its diagonal.
    triangles: [bool; 2],
}

impl Reader {
    fn sparse(&self, chunks: Chunks<'_>, file: &TextFile) -> Result<Array> {
        const SHORTEST_LINE: u64 = "1 1\n".len() as u64;

        let Header { shape, count, symmetry, line, .. } = self.header;
        let copies = if symmetry == Symmetry::General { 1 } else { 2 };
        let threads = text::threads_for(self.bytes);
        let entries = Entries::new(shape[0], count.min((self.bytes / SHORTEST_LINE) as usize) * copies, threads)?;
        let nothing = Found { entries, lines: 0, triangles: [false; 2] };
        let found = chunks.parse(line, threads, nothing, &|found, _, lines| self.coordinates(lines, found))?;
        self.check_count(found.iter().map(|found| found.lines).sum())?;

        let both_triangles = [0, 1].iter().all(|&side| found.iter().any(|found| found.triangles[side]));
        let assembly = Assembly { shape, conversion: self.conversion, base: 1 };
        assembly.build(found.into_iter().map(|found| found.entries).collect(), |repeats| {
            ensure!(
                !both_triangles,
                "the banner says to mirror one triangle, but entries on both sides of the diagonal repeat each other; \
                 if the whole matrix is listed, write `general` in the banner"
            );
            self.sum_repeats(file, repeats)
        })
    }

    /// Reads the file a second time, on one thread so that each sum is made in the file's order.
    fn sum_repeats(&self, file: &TextFile, repeats: &mut Repeats) -> Result<()> {
        let Header { shape, field, symmetry, .. } = self.header;
        let (mut chunks, mut chunk) = (Chunks::new(file.read_from_start()?, &[]), Vec::new());
        Header::read(&mut chunks)?;
        while chunks.next(&mut chunk)? {
            let mut lines = Lines::new(&chunk);
            loop {
                let is_single = |&(row, column, _): &(usize, usize, Bits)| !repeats.contains(row, column);
                if lines.take_plain(|text| take_entry(text, shape, field, self.conversion).filter(is_single)).is_some()
                {
                    continue;
                }
                let Some(line) = next_content(&mut lines) else { break };
                let (row, column, number) = self.entry(&line)?;
                repeats.add(row, column, number);
                if symmetry != Symmetry::General && row != column {
                    repeats.add(column, row, if symmetry == Symmetry::Skew { -number } else { number });
                }
            }
        }
        Ok(())
    }

    fn coordinates(&self, lines: &mut Lines<'_>, found: &mut Found) -> Result<()> {
        // The commonest files get loops with the tests on field and dtype compiled away.
        let mut float = self.conversion;
        float.dtype = DType::Float;
        match (self.conversion.dtype, self.header.field) {
            (DType::Float, Field::Real) => self.coordinates_as(Field::Real, float, lines, found),
            (DType::Float, Field::Pattern) => self.coordinates_as(Field::Pattern, float, lines, found),
            (_, field) => self.coordinates_as(field, self.conversion, lines, found),
        }
    }

    #[inline(always)]
    fn coordinates_as(
        &self,
        field: Field,
        conversion: Conversion,
        lines: &mut Lines<'_>,
        found: &mut Found,
    ) -> Result<()> {
        let shape = self.header.shape;
        loop {
            let plain = lines.take_plain(
                #[inline(always)]
                |text| take_entry(text, shape, field, conversion),
            );
            let (row, column, bits) = match plain {
                Some(entry) => entry,
                None => {
                    let Some(line) = next_content(lines) else { return Ok(()) };
                    let (row, column, number) = self.entry(&line)?;
                    (row, column, self.conversion.apply(number)?)
                }
            };
            found.lines += 1;
            found.entries.push(row, column, bits)?;
            match self.header.symmetry {
                Symmetry::General => {}
                _ if row != column => {
                    found.triangles[usize::from(row < column)] = true;
                    found.entries.push(column, row, self.mirrored(bits)?)?;
                }
                Symmetry::Symmetric => {}
                Symmetry::Skew => {
                    let (row, value) = (row + 1, decode(self.conversion.dtype, bits));
                    ensure!(
                        value == 0.0,
                        "a skew-symmetric matrix has zeros on its diagonal, but row {row} has {value}"
                    );
                }
            }
        }
    }

    #[cold]
    fn entry(&self, line: &str) -> Result<(usize, usize, Number)> {
        let words: Vec<_> = line.split_whitespace().take(4).collect();
        let (row, column, value) = match (self.header.field, &words[..]) {
            (Field::Pattern, &[row, column]) => (row, column, "1"),
            (Field::Pattern, _) => {
                bail!("expected just a row and a column in a `pattern` file, found `{}`", excerpt(line))
            }
            (_, &[row, column, value]) => (row, column, value),
            _ => bail!("expected a row, a column and a value, found `{}`", excerpt(line)),
        };
        let [rows, cols] = self.header.shape;
        Ok((index(row, rows, "row")?, index(column, cols, "column")?, self.number(value)?))
    }

    fn dense(&self, chunks: Chunks<'_>) -> Result<Array> {
        const SHORTEST_LINE: u64 = "1\n".len() as u64;

        let Header { shape: [rows, cols], count, symmetry, line, .. } = self.header;
        memory::check_items(count.min((self.bytes / SHORTEST_LINE) as usize), size_of::<Bits>())?;
        let pieces = chunks.parse(line, text::threads_for(self.bytes), Vec::new(), &|pieces, place, lines| {
            self.values(lines).map(|values| pieces.push((place, values)))
        })?;
        let mut pieces: Vec<_> = pieces.into_iter().flatten().collect();
        pieces.sort_unstable_by_key(|(place, _)| *place);
        self.check_count(pieces.iter().map(|(_, values)| values.len()).sum())?;

        let mut buffer = Buffer::zeroed(self.conversion.dtype, rows * cols)?;
        let first_row = |column: usize| match symmetry {
            Symmetry::General => 0,
            Symmetry::Symmetric => column,
            Symmetry::Skew => column + 1,
        };
        let (mut row, mut column) = (first_row(0), 0);
        for bits in pieces.into_iter().flat_map(|(_, values)| values) {
            buffer.set(row * cols + column, bits);
            if symmetry != Symmetry::General {
                buffer.set(column * cols + row, self.mirrored(bits)?);
            }
            (row, column) = if row + 1 < rows { (row + 1, column) } else { (first_row(column + 1), column + 1) };
        }
        Array::dense(&[rows, cols], buffer)
    }

    fn values(&self, lines: &mut Lines<'_>) -> Result<Vec<Bits>> {
        let mut values = Vec::new();
        loop {
            let bits = match lines.take_plain(|text| take_value(text, self.header.field, self.conversion)) {
                Some(bits) => bits,
                None => match next_content(lines) {
                    // Several to a line could be a row or part of a column.
                    Some(line) if line.contains(char::is_whitespace) => {
                        bail!("expected one value to a line, column after column, found `{}`", excerpt(&line))
                    }
                    Some(line) => self.conversion.apply(self.number(&line)?)?,
                    None => break,
                },
            };
            memory::push(&mut values, bits)?;
        }
        values.shrink_to_fit();
        Ok(values)
    }

    fn number(&self, word: &str) -> Result<Number> {
        if self.header.field == Field::Real {
            return decimal::real(word);
        }
        match decimal::integer(word) {
            Some(value) => Ok(Number::Integer(value)),
            None => bail!("expected a whole number in an `integer` file, found `{}`", excerpt(word)),
        }
    }

    /// The element across the diagonal from this one.
    #[inline(always)]
    fn mirrored(&self, bits: Bits) -> Result<Bits> {
        if self.header.symmetry != Symmetry::Skew {
            return Ok(bits);
        }
        let negated = Number::Real(-decode(self.conversion.dtype, bits));
        self.conversion.apply(negated).context(|| "the mirrored entry of a skew-symmetric matrix")
    }

    fn check_count(&self, found: usize) -> Result<()> {
        let Header { count, line, .. } = self.header;
        let hint = if found < count { "; is it cut short?" } else { "" };
        ensure!(found == count, "line {line}: the size calls for {count} entries, but the file has {found}{hint}");
        Ok(())
    }
}

/// The next line that is neither empty nor a comment.
#[cold]
fn next_content(lines: &mut Lines<'_>) -> Option<String> {
    lines.find_map(|line| content(&String::from_utf8_lossy(line)).map(str::to_owned))
}

#[inline(always)]
fn take_entry(
    text: &mut &[u8],
    [rows, cols]: [usize; 2],
    field: Field,
    conversion: Conversion,
) -> Option<(usize, usize, Bits)> {
    let row = take_index(text, rows)?;
    take_blank(text)?;
    let column = take_index(text, cols)?;
    if field != Field::Pattern {
        take_blank(text)?;
    }
    Some((row, column, take_value(text, field, conversion)?))
}

#[inline(always)]
fn take_blank(text: &mut &[u8]) -> Option<()> {
    matches!(text.split_off_first()?, b' ' | b'\t').then_some(())
}

#[inline(always)]
fn take_index(text: &mut &[u8], size: usize) -> Option<usize> {
    *text = after_blanks(text);
    let index = (decimal::take_size(text)? as usize).wrapping_sub(1);
    (index < size).then_some(index)
}

#[inline(always)]
fn take_value(text: &mut &[u8], field: Field, conversion: Conversion) -> Option<Bits> {
    *text = after_blanks(text);
    match field {
        Field::Real => conversion.between(decimal::take_real(text)?),
        Field::Integer => conversion.integer(decimal::take_integer(text)?),
        Field::Pattern => conversion.integer(1.0),
    }
}

fn index(word: &str, size: usize, axis: &str) -> Result<usize> {
    match decimal::integer(word) {
        Some(0) => bail!("{axis} 0 is outside 1 to {size}; Matrix Market counts from 1"),
        Some(index) if (1..=size as i128).contains(&index) => Ok(index as usize - 1),
        Some(index) => bail!("{axis} {index} is outside 1 to {size}"),
        None => bail!("expected a {axis} number, found `{}`", excerpt(word)),
    }
}
