//! The entries. Each line is tried the quick way first; any other spelling, and every error, goes the careful way.

use super::header::{Field, Header, Symmetry, content};
use crate::{
    decimal,
    element::{Bits, Buffer, Conversion, Elements, Number, Word, decode, number_of},
    entries::{Assembly, Entries},
    format::Spelling,
    memory,
    message::excerpt,
    raw::Encoding,
    repeats::Repeats,
    text::{self, Chunks, Lines, TextFile, after_blanks},
};
use std::sync::Mutex;
use tilerun_model::{Array, Context, DType, Result, Values, bail, ensure};

const MIRRORED: &str = "the mirrored entry of a skew-symmetric matrix";

pub(crate) fn read(file: &TextFile, dtype: Option<DType>) -> Result<Array> {
    let mut chunks = Chunks::new(file.read_from_start()?, &[]);
    let conversion = Conversion::new(dtype, DType::Float);
    let reader = Reader { header: Header::read(&mut chunks)?, conversion, bytes: file.estimated_length() };
    if !reader.header.coordinate {
        return reader.dense(chunks);
    }
    let assembly = Assembly { shape: reader.header.shape, conversion, base: 1 };
    if assembly.is_wide() {
        reader.sparse::<u64>(assembly, chunks, file)
    } else {
        reader.sparse::<u32>(assembly, chunks, file)
    }
}

pub(crate) fn spelling(file: &TextFile) -> Result<Spelling> {
    Ok(match Header::read(&mut Chunks::new(file.read_from_start()?, &[]))?.field {
        Field::Real => Spelling::Numbers(Encoding::of(DType::Double)),
        Field::Integer => Spelling::Numbers(Encoding::of(DType::Int64)),
        Field::Pattern => Spelling::Ones,
    })
}

struct Reader {
    header: Header,
    conversion: Conversion,
    /// About how long the text is.
    bytes: u64,
}

/// What one thread has found in a coordinate file.
#[derive(Clone)]
struct Found<W> {
    entries: Entries<W>,
    lines: usize,
    /// Whether a symmetric file had entries below and above its diagonal.
    triangles: [bool; 2],
}

impl Reader {
    fn sparse<W: Word>(&self, assembly: Assembly, chunks: Chunks<'_>, file: &TextFile) -> Result<Array> {
        const SHORTEST_LINE: u64 = "1 1\n".len() as u64;

        let Header { shape, count, symmetry, line, .. } = self.header;
        let copies = if symmetry == Symmetry::General { 1 } else { 2 };
        let threads = text::threads_for(self.bytes);
        let entries = Entries::<W>::new(shape[0], count.min((self.bytes / SHORTEST_LINE) as usize) * copies, threads)?;
        let nothing = Found { entries, lines: 0, triangles: [false; 2] };
        let found = chunks.parse(line, threads, nothing, &|found, _, lines| self.coordinates(lines, found))?;
        self.check_count(found.iter().map(|found| found.lines).sum())?;

        let both_triangles = [0, 1].iter().all(|&side| found.iter().any(|found| found.triangles[side]));
        assembly.build(found.into_iter().map(|found| found.entries).collect(), |repeats| {
            ensure!(
                !both_triangles || repeats.is_empty(),
                "the banner says to mirror one triangle, but entries on both sides of the diagonal repeat each other; \
                 if the whole matrix is listed, write `general` in the banner"
            );
            self.sum_repeats(file, repeats)
        })
    }

    /// Reads the file a second time, on one thread so that each sum is made in the file's order.
    fn sum_repeats(&self, file: &TextFile, repeats: &mut Repeats) -> Result<()> {
        let mut chunks = Chunks::new(file.read_from_start()?, &[]);
        let size_line = Header::read(&mut chunks)?.line;
        let repeats = Mutex::new(repeats);
        let add = |_: &mut (), _, lines: &mut Lines<'_>| {
            self.add_repeats(lines, &mut repeats.lock().expect("no thread panics"))
        };
        chunks.parse(size_line, 1, (), &add).map(drop)
    }

    fn add_repeats(&self, lines: &mut Lines<'_>, repeats: &mut Repeats) -> Result<()> {
        let Header { shape, field, symmetry, .. } = self.header;
        loop {
            let is_settled = |&(row, column, bits): &(usize, usize, Bits)| {
                !repeats.contains(row, column) && self.mirrored(bits).is_some()
            };
            if lines.take_plain(|text| take_entry(text, shape, field, self.conversion).filter(is_settled)).is_some() {
                continue;
            }
            let Some(line) = next_content(lines) else { return Ok(()) };
            let (row, column, number) = self.entry(&line)?;
            repeats.add(row, column, number)?;
            match symmetry {
                Symmetry::Symmetric if row != column => repeats.add(column, row, number)?,
                Symmetry::Skew if row != column => repeats.add(column, row, -number).context(|| MIRRORED)?,
                _ => {}
            }
        }
    }

    fn coordinates<W: Word>(&self, lines: &mut Lines<'_>, found: &mut Found<W>) -> Result<()> {
        // The commonest files get loops with the tests on field and dtype compiled away.
        let mut float = self.conversion;
        float.dtype = DType::Float;
        match (self.conversion.dtype, self.header.field) {
            (DType::Float, Field::Real) if size_of::<W>() == size_of::<f32>() => {
                self.coordinates_as(Field::Real, float, lines, found)
            }
            (DType::Float, Field::Pattern) if size_of::<W>() == size_of::<f32>() => {
                self.coordinates_as(Field::Pattern, float, lines, found)
            }
            (_, field) => self.coordinates_as(field, self.conversion, lines, found),
        }
    }

    #[inline(always)]
    fn coordinates_as<W: Word>(
        &self,
        field: Field,
        conversion: Conversion,
        lines: &mut Lines<'_>,
        found: &mut Found<W>,
    ) -> Result<()> {
        let shape = self.header.shape;
        loop {
            let plain = lines.take_plain(
                #[inline(always)]
                |text| take_entry(text, shape, field, conversion),
            );
            let (row, column, bits) = match plain {
                Some((row, column, bits)) => (row, column, Some(bits)),
                None => {
                    let Some(line) = next_content(lines) else { return Ok(()) };
                    let (row, column, number) = self.entry(&line)?;
                    (row, column, self.conversion.element(number))
                }
            };
            found.lines += 1;
            found.entries.push(row, column, bits)?;
            match self.header.symmetry {
                Symmetry::General => {}
                _ if row != column => {
                    found.triangles[usize::from(row < column)] = true;
                    found.entries.push(column, row, bits.and_then(|bits| self.mirrored(bits)))?;
                }
                Symmetry::Symmetric => {}
                Symmetry::Skew => {
                    let is_zero = bits.is_some_and(|bits| decode(self.conversion.dtype, bits) == 0.0);
                    ensure!(is_zero, "a skew-symmetric matrix has zeros on its diagonal, but row {} does not", row + 1);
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
        memory::check_items(count.min((self.bytes / SHORTEST_LINE) as usize), self.conversion.dtype.size())?;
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
        let mut row = first_row(0);
        let mut column = 0;
        for (_, values) in pieces {
            let elements = Elements::of(&values);
            for bits in (0..elements.len()).map(|at| elements.bits(at)) {
                buffer.set(row * cols + column, bits);
                if symmetry != Symmetry::General {
                    let negated = || self.conversion.apply(-number_of(elements.dtype, bits)).context(|| MIRRORED);
                    buffer.set(column * cols + row, if symmetry == Symmetry::Skew { negated()? } else { bits });
                }
                (row, column) = if row + 1 < rows { (row + 1, column) } else { (first_row(column + 1), column + 1) };
            }
        }
        Array::dense(&[rows, cols], buffer)
    }

    fn values(&self, lines: &mut Lines<'_>) -> Result<Values> {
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
        Buffer::from_fn(self.conversion.dtype, values.len(), |at| values[at]).map(Values::from)
    }

    fn number(&self, word: &str) -> Result<Number> {
        if self.header.field == Field::Real {
            // Only int64 holds whole numbers that `f64` would round.
            let whole = word.parse().ok().filter(|_| self.conversion.dtype == DType::Int64);
            return whole.map_or_else(|| decimal::real(word), |whole| Ok(Number::Integer(whole)));
        }
        match decimal::integer(word) {
            Some(value) => Ok(Number::Integer(value)),
            None => bail!("expected a whole number in an `integer` file, found `{}`", excerpt(word)),
        }
    }

    /// The element across the diagonal from this one, if the dtype can hold it.
    #[inline(always)]
    fn mirrored(&self, bits: Bits) -> Option<Bits> {
        if self.header.symmetry != Symmetry::Skew {
            return Some(bits);
        }
        self.conversion.element(-number_of(self.conversion.dtype, bits))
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
        Field::Real if conversion.dtype == DType::Double => decimal::take_double(text).map(f64::to_bits),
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
