//! Cuts CSV text into records and cells, laid out as Arrow's lists of strings. `csv-core` parses. It takes any text,
//! so misplaced quotes are found here, by comparing a cell with the text that it came from.

use csv_core::{ReadFieldResult, ReadRecordResult, ReaderBuilder};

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
    text.iter().filter(|&&byte| byte == wanted).count()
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
    // Where no cell has to be looked at, the parser is twice as fast with whole records.
    let (is_plain, mut ends) = (!text.contains(&b'"') && !text.contains(&b' '), [0; 256]);
    while at < text.len() {
        let (start, blanks) = (at, leading(&text[at..], is_blank));
        let mut is_done = line_end(&text[at + blanks..]) > 0;
        at += blanks;
        let first = filled;
        while is_plain && !is_done {
            let (result, read, written, count) =
                reader.read_record(&text[at..], &mut own.bytes[filled..], &mut ends);
            own.cell_ends.extend(ends[..count].iter().map(|end| (first + end) as i32));
            is_done = result != ReadRecordResult::OutputEndsFull;
            (at, filled) =
                (at + read - usize::from(result == ReadRecordResult::Record && read > 0), filled + written);
        }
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

/// These columns, one after another, of cells that make rows of `width`. None unless each is a plain number.
pub fn csv_numbers(bytes: &[u8], cell_ends: &[i32], width: usize, columns: &[usize]) -> Option<Vec<f64>> {
    let (text, rows) = (str::from_utf8(bytes).ok()?, cell_ends.len().checked_sub(1)?.checked_div(width)?);
    let mut numbers = vec![0.0; rows * columns.len()];
    for row in 0..rows {
        for (place, column) in columns.iter().enumerate() {
            let ends = cell_ends.get(row * width + column..)?.first_chunk::<2>()?;
            numbers[place * rows + row] = text.get(ends[0] as usize..ends[1] as usize)?.parse().ok()?;
        }
    }
    Some(numbers)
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
