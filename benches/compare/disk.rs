//! Sizes, copies and the kind of file system.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Result;

/// The sum of the files' lengths.
pub fn bytes_in(path: &Path) -> Result<u64> {
    match path.symlink_metadata() {
        Ok(it) if it.is_dir() => path.read_dir()?.map(|entry| bytes_in(&entry?.path())).sum(),
        Ok(it) => Ok(it.len()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(0),
        Err(error) => Err(error.into()),
    }
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let status = Command::new("cp").arg("-Rp").args([from, to]).status()?;
    if status.success() { Ok(()) } else { Err(format!("cp ended with {status}").into()) }
}

pub fn file_system(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or(path.into());
    let mounts = fs::read_to_string("/proc/mounts").unwrap_or_default();
    let holders = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((fields.next()?, fields.next()?)).filter(|(point, _)| path.starts_with(point))
    });
    let nearest = holders.max_by_key(|(point, _)| point.len());
    nearest.map_or("an unknown file system", |(_, kind)| kind).to_owned()
}
