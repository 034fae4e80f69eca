//! Just enough of Thrift's compact protocol to read the sizes in a page header, which the Parquet crate
//! keeps to itself and allocates on trust, and to trim a footer.

use std::io::{self, Read};

const MAX_DEPTH: usize = 8;

fn invalid() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a page header is malformed")
}

fn byte(input: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte).map(|()| byte[0])
}

/// An unsigned LEB128 number.
pub(super) fn varint(input: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = byte(input)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(invalid())
}

fn zigzag(input: &mut impl Read) -> io::Result<i64> {
    varint(input).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// Moves `id` on to a struct's next field, and gives the type of that.
fn field(input: &mut impl Read, id: &mut i64) -> io::Result<Option<u8>> {
    let tag = byte(input)?;
    *id = match tag >> 4 {
        _ if tag == 0 => return Ok(None),
        0 => zigzag(input)?,
        delta => id.wrapping_add(delta.into()),
    };
    Ok(Some(tag & 0xf))
}

/// The number of a list's items, and their type.
fn list(input: &mut impl Read) -> io::Result<(u64, u8)> {
    let tag = byte(input)?;
    Ok((if tag >> 4 == 15 { varint(input)? } else { (tag >> 4).into() }, tag & 0xf))
}

/// Reads a struct, and calls `found` with the path of field ids and the value of each integer in it.
pub(super) fn read_struct(
    input: &mut impl Read,
    path: &mut Vec<i64>,
    found: &mut impl FnMut(&[i64], i64),
) -> io::Result<()> {
    if path.len() >= MAX_DEPTH {
        return Err(invalid());
    }
    let mut id = 0;
    while let Some(kind) = field(input, &mut id)? {
        path.push(id);
        read_value(input, kind, path, found)?;
        path.pop();
    }
    Ok(())
}

/// Reads a value of any type, since a later version of the format may add any field.
fn read_value(
    input: &mut impl Read,
    kind: u8,
    path: &mut Vec<i64>,
    found: &mut impl FnMut(&[i64], i64),
) -> io::Result<()> {
    let mut items = |input: &mut _, count: u64, kinds: &[u8]| {
        if path.len() >= MAX_DEPTH {
            return Err(invalid());
        }
        path.push(0);
        // In a container a Boolean takes a byte.
        (0..count).flat_map(|_| kinds).try_for_each(|&kind| read_value(input, kind.max(3), path, found))?;
        path.pop();
        Ok(0)
    };
    let skipped = match kind {
        1 | 2 => 0,
        3 => byte(input).map(|_| 0)?,
        4..=6 => zigzag(input).map(|value| found(path, value)).map(|()| 0)?,
        7 => 8,
        8 => varint(input)?,
        9 | 10 => {
            let (count, kind) = list(input)?;
            items(input, count, &[kind])?
        }
        11 => {
            let count = varint(input)?;
            let tag = if count == 0 { 0 } else { byte(input)? };
            items(input, count, &[tag >> 4, tag & 0xf])?
        }
        12 => read_struct(input, path, found).map(|()| 0)?,
        13 => 16,
        _ => return Err(invalid()),
    };
    if io::copy(&mut input.by_ref().take(skipped), &mut io::sink())? < skipped {
        Err(invalid())
    } else {
        Ok(())
    }
}

/// Copies a struct. In those that the field ids of `route` lead to, it leaves out the fields after `last`.
pub(super) fn copy_trimmed(input: &mut &[u8], route: &[i64], last: i64, out: &mut Vec<u8>) -> io::Result<()> {
    let mut id = 0;
    loop {
        let start = *input;
        let Some(kind) = field(input, &mut id)? else {
            out.push(0);
            return Ok(());
        };
        let structs = match kind {
            9 if route.first() == Some(&id) => list(input)?.0,
            12 if route.first() == Some(&id) => 1,
            _ => read_value(input, kind, &mut Vec::new(), &mut |_, _| {}).map(|()| 0)?,
        };
        if !route.is_empty() || id <= last {
            out.extend(&start[..start.len() - input.len()]);
        }
        (0..structs).try_for_each(|_| copy_trimmed(input, &route[1..], last, out))?;
    }
}
