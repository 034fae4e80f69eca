//! Cuts CSV text into records and cells, laid out as Arrow's lists of strings. `csv-core` parses. It takes any text,
//! so misplaced quotes are found here, by comparing a cell with the text that it came from.

use csv_core::{ReadFieldResult, ReadRecordResult, ReaderBuilder};

use crate::base::workers::available_threads;

/// Fewer bytes are parsed before another thread would have started.
const LEAST_PART: usize = 192 << 10;

#[derive(Debug, Default)]
pub struct Records {
    /// Those of all cells, with no spaces around them outside quotes.
    pub bytes: Vec<u8>,
    /// Both begin with a zero. A blank line is a record with no cells.
    pub cell_ends: Vec<i32>,
    pub record_ends: Vec<i32>,
    /// For each record, the number of lines up to its end.
    pub lines: Vec<i32>,
    /// Something other than spaces follows a closing quote.
    pub has_misplaced_quote: bool,
    /// Where the last record starts, if the text ends inside its quotes.
    pub unfinished: Option<usize>,
}

fn leading(text: &[u8], is_skipped: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| is_skipped(byte)).count()
}

/// The length of the line end that the text starts with.
fn line_end(text: &[u8]) -> usize {
    if text.starts_with(b"\r\n") { 2 } else { matches!(text.first(), Some(b'\r' | b'\n')).into() }
}

fn count(text: &[u8], wanted: u8) -> usize {
    // Sums of single bytes fill whole vectors.
    text.chunks(255)
        .map(|own| usize::from(own.iter().map(|&byte| u8::from(byte == wanted)).sum::<u8>()))
        .sum()
}

fn line_ends(text: &[u8]) -> usize {
    count(text, b'\n') + count(text, b'\r') - text.windows(2).filter(|pair| pair == b"\r\n").count()
}

/// The text must end with a line end, and be shorter than 2 GiB. A space as the delimiter stands for any run of them.
pub fn csv_records(text: &[u8], delimiter: u8) -> Records {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let mut own = Records {
        bytes: vec![0; text.len()],
        cell_ends: vec![0],
        record_ends: vec![0],
        ..Records::default()
    };
    let is_blank = |byte| byte == b' ' || byte == b'\t' && delimiter != b'\t';
    let (mut at, mut filled, mut lines) = (0, 0, 0);
    while at < text.len() {
        let (start, blanks) = (at, leading(&text[at..], is_blank));
        let mut is_done = line_end(&text[at + blanks..]) > 0;
        at += blanks;
        while !is_done {
            at += leading(&text[at..], |byte| byte == b' ');
            let (result, read, written) = reader.read_field(&text[at..], &mut own.bytes[filled..]);
            let ended = matches!(result, ReadFieldResult::Field { .. }) && read > 0;
            let (raw, cell) =
                (&text[at..at + read - usize::from(ended)], &own.bytes[filled..filled + written]);
            is_done = result != ReadFieldResult::Field { record_end: false };
            if !ended {
                own.unfinished = Some(start);
            }
            if raw.first() == Some(&b'"') {
                let is_closed =
                    raw.trim_ascii_end().ends_with(b"\"") && raw.len() == written + 2 + count(cell, b'"');
                own.has_misplaced_quote |= ended && !is_closed;
                lines += line_ends(raw).saturating_sub((!ended).into());
            }
            at += read - usize::from(ended && is_done);
            if !(delimiter == b' ' && raw.is_empty()) {
                filled += cell.trim_ascii_end().len();
                own.cell_ends.push(filled as i32);
            }
        }
        (at, lines) = (at + line_end(&text[at..]), lines + 1);
        own.record_ends.push(own.cell_ends.len() as i32 - 1);
        own.lines.push(lines as i32);
    }
    own.bytes.truncate(filled);
    own
}

/// The rows of a text that has no quotes.
#[derive(Debug, PartialEq)]
pub struct CsvColumns {
    /// One column after another.
    pub numbers: Vec<f64>,
    /// Those of the cells of one more column, and their ends after a zero.
    pub bytes: Vec<u8>,
    pub cell_ends: Vec<i32>,
}

/// These `columns` as numbers, and the cells of the one `beside` them. The text must have no quotes, and end with a line
/// end. None unless each line has `width` cells, and all of the former are plain numbers. While other threads parse a long
/// text, this one calls `meanwhile`.
pub fn csv_columns(
    text: &[u8],
    delimiter: u8,
    width: usize,
    columns: &[usize],
    beside: Option<usize>,
    meanwhile: impl FnOnce(),
) -> Option<CsvColumns> {
    let parts = in_parts(text, meanwhile, |part| {
        let rows = count(part, b'\n').max(count(part, b'\r'));
        let numbers = vec![0.0; rows.checked_mul(columns.len()).filter(|&all| all <= part.len())?];
        let mut own = CsvColumns { numbers, bytes: Vec::new(), cell_ends: vec![0] };
        let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
        let (mut bytes, mut ends, mut rest) = (vec![0; part.len()], vec![0; width + 2], part);
        for row in 0..rows {
            let (result, read, _, count) = reader.read_record(rest, &mut bytes, &mut ends[1..]);
            (result == ReadRecordResult::Record && count == width).then_some(())?;
            let cell =
                |column: usize| Some(bytes.get(*ends.get(column)?..*ends.get(column + 1)?)?.trim_ascii());
            for (to, &column) in own.numbers.chunks_exact_mut(rows).zip(columns) {
                to[row] = fast_float2::parse(cell(column)?).ok()?;
            }
            if let Some(column) = beside {
                own.bytes.extend_from_slice(cell(column)?);
                own.cell_ends.push(own.bytes.len() as i32);
            }
            rest = &rest[read + leading(&rest[read..], |byte| matches!(byte, b'\r' | b'\n'))..];
        }
        rest.is_empty().then_some(own)
    })?;
    let numbers = Vec::with_capacity(parts.iter().map(|part| part.numbers.len()).sum());
    let mut all = CsvColumns { numbers, bytes: Vec::new(), cell_ends: vec![0] };
    for column in 0..columns.len() {
        for part in &parts {
            let rows = part.numbers.len() / columns.len();
            all.numbers.extend_from_slice(&part.numbers[column * rows..][..rows]);
        }
    }
    for part in &parts {
        all.cell_ends.extend(part.cell_ends[1..].iter().map(|end| end + all.bytes.len() as i32));
        all.bytes.extend_from_slice(&part.bytes);
    }
    Some(all)
}

/// Cuts the text at line ends, and gives each part a thread. They are not the engine's own, which may be waiting for this.
fn in_parts<T: Send>(
    text: &[u8],
    meanwhile: impl FnOnce(),
    work: impl Fn(&[u8]) -> Option<T> + Sync,
) -> Option<Vec<T>> {
    let (mut rest, mut parts) = (text, Vec::new());
    for left in (1..=available_threads().min(text.len().div_ceil(LEAST_PART))).rev() {
        let end = rest.len() / left;
        let end = end + leading(&rest[end..], |byte| byte != b'\n');
        parts.extend(rest.split_off(..rest.len().min(end + 1)).filter(|part| !part.is_empty()));
    }
    if let [only] = parts[..] {
        return Some(vec![work(only)?]);
    }
    std::thread::scope(|scope| {
        let spawned: Vec<_> =
            parts.iter().map(|part| std::thread::Builder::new().spawn_scoped(scope, || work(part))).collect();
        meanwhile();
        spawned.into_iter().map(|thread| thread.ok()?.join().ok()?).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(own: &Records) -> Vec<Vec<&str>> {
        let cell = |at: usize| &own.bytes[own.cell_ends[at] as usize..own.cell_ends[at + 1] as usize];
        let record =
            |ends: &[i32]| (ends[0]..ends[1]).map(|at| str::from_utf8(cell(at as usize)).unwrap()).collect();
        own.record_ends.windows(2).map(record).collect()
    }

    #[test]
    fn quotes_spaces_and_line_ends() {
        let own = csv_records(b" a , \"b,\"\"\r\nc\" ,\r\n \t\r\n\n\"\"\r5\" x\n", b',');
        assert_eq!(cells(&own), [&["a", "b,\"\r\nc", ""][..], &[], &[], &[""], &["5\" x"]]);
        assert_eq!((own.lines, own.has_misplaced_quote, own.unfinished), (vec![2, 3, 4, 5, 6], false, None));
        assert_eq!(cells(&csv_records(b"  1   \"a b\"  \n2\n", b' ')), [&["1", "a b"][..], &["2"]]);
    }

    #[test]
    fn plain_text_gives_its_columns() {
        let text = b"1, a ,2.5\r\n-3,b,1e2\r\n";
        let expected = CsvColumns {
            numbers: vec![2.5, 100.0, 1.0, -3.0],
            bytes: b"ab".into(),
            cell_ends: vec![0, 1, 2],
        };
        assert_eq!(csv_columns(text, b',', 3, &[2, 0], Some(1), || ()), Some(expected));
        assert_eq!(
            csv_columns(text, b',', 3, &[1], None, || ()).or(csv_columns(text, b',', 2, &[0], None, || ())),
            None
        );
        for uneven in [&b"1,2\n\n3,4\n"[..], b"1,2\r3,4\n5,6\n"] {
            assert_eq!(csv_columns(uneven, b',', 2, &[0], Some(1), || ()), None);
        }
    }

    #[test]
    fn plain_text_gives_the_same_records_as_padded_text() {
        let plain = format!("1,,2\r\n\r\n{}\n,\n", "34,".repeat(600));
        let [own, padded] =
            [&plain, &plain.replace(',', " , ")].map(|text| csv_records(text.as_bytes(), b','));
        assert_eq!((cells(&own), &own.lines), (cells(&padded), &padded.lines));
    }

    #[test]
    fn faults_of_quoting() {
        for text in ["\"a\"b\n", "\"a\"b\"\n", "\"a\"b\"c\"\n", "1,\"a\n2,\"b\"\n"] {
            assert!(csv_records(text.as_bytes(), b',').has_misplaced_quote, "{text}");
        }
        let own = csv_records(b"1,2\n3,\"a\nb\n", b',');
        assert_eq!((own.unfinished, own.has_misplaced_quote, own.lines), (Some(4), false, vec![1, 3]));
    }
}
