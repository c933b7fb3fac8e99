//! Times one process, and refuses the figure unless its result is right.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::Result;

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    /// Peak resident bytes. Linux counts from the parent's peak, so this program must stay small.
    pub memory: f64,
    /// Bytes in the database.
    pub store: f64,
    /// Bytes in the database and the runs' folders.
    pub disk: f64,
}

pub enum Expect<'a> {
    /// Success, with this on stdout.
    Exactly(&'a str),
    /// Success, with this somewhere on stdout.
    Containing(&'a str),
    Pause,
}

/// Leaves `command`, `stdout` and `stderr` in the working folder, for whoever profiles it.
pub fn measure(mut command: Command, expect: Expect) -> Result<Sample> {
    let folder = command.get_current_dir().unwrap_or(Path::new(".")).to_owned();
    let (stdout, stderr) = (folder.join("stdout"), folder.join("stderr"));
    fs::write(folder.join("command"), format!("{command:?}\n"))?;
    command.stdin(Stdio::null()).stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
    // What the last process left for the kernel to write is not this one's work.
    rustix::fs::sync();

    let began = Instant::now();
    let child = command.spawn().map_err(|error| format!("{:?}: {error}", command.get_program()))?;
    let (status, memory) = wait(child.id())?;
    let seconds = began.elapsed().as_secs_f64();

    let printed = fs::read_to_string(stdout)?;
    let is_right = match expect {
        Expect::Exactly(text) => status.success() && printed.trim() == text.trim(),
        Expect::Containing(text) => status.success() && printed.contains(text),
        Expect::Pause => status.code() == Some(3),
    };
    if !is_right {
        let (program, progress) = (command.get_program(), fs::read_to_string(stderr)?);
        let (printed, progress) = (tail(&printed), tail(&progress));
        let problem = format!("{program:?} gave the wrong result, with {status}");
        return Err(format!("{problem}\nstdout: {printed}\nstderr: {progress}").into());
    }
    Ok(Sample { seconds, memory, ..Sample::default() })
}

/// The hard limit too, so that the process cannot raise it.
pub fn limit_open_files(command: &mut Command, most: u64) {
    let limit = Rlimit { current: Some(most), maximum: Some(most) };
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}

fn wait(process: u32) -> io::Result<(ExitStatus, f64)> {
    // SAFETY: `rusage` is plain integers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live locals.
    if unsafe { libc::wait4(process as libc::pid_t, &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let unit = if cfg!(target_os = "macos") { 1.0 } else { 1024.0 };
    Ok((ExitStatus::from_raw(status), usage.ru_maxrss as f64 * unit))
}

fn tail(text: &str) -> &str {
    text[text.floor_char_boundary(text.len().saturating_sub(800))..].trim()
}
