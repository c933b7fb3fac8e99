//! How much a template may do and make.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

/// Jinja's instructions. Making 64 bytes costs as much as one.
pub(super) const FUEL: u64 = 5_000_000;
const BYTES_PER_FUEL: usize = 64;
pub(super) const MAX_BYTES: usize = FUEL as usize * BYTES_PER_FUEL;
/// A loop can wrap a value once more at each visit, until the store could not read it back.
pub(super) const MAX_KEPT_NESTING: usize = 128;
/// One that is only written as text must still fit the stack.
pub(super) const MAX_WRITTEN_NESTING: usize = 500;

pub(super) const TOO_MUCH: &str = "the template does too much work; does it loop?";

/// Jinja's values share their parts, so one that cost little to make may be vast, or hold itself.
pub(super) fn check_size(value: &Value, levels: usize) -> Result<(), Error> {
    let mut left = MAX_BYTES;
    spend(value, levels, &mut left)
}

fn spend(value: &Value, levels: usize, left: &mut usize) -> Result<(), Error> {
    let size = BYTES_PER_FUEL + value.as_str().map_or(0, str::len);
    *left = left.checked_sub(size).ok_or(ErrorKind::OutOfFuel)?;
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::Iterable) {
        return Ok(());
    }
    for item in value.try_iter().into_iter().flatten() {
        let levels = levels.checked_sub(1).ok_or_else(|| {
            Error::new(ErrorKind::InvalidOperation, "the value is nested too deeply")
        })?;
        spend(&item, levels, left)?;
        if value.kind() == ValueKind::Map {
            spend(&value.get_item(&item)?, levels, left)?;
        }
    }
    Ok(())
}
