//! A run on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::termios::{LocalModes, tcgetattr};

use super::{Process, Project, Ran, Running, wait_until};

pub struct Pty {
    running: Running,
    keyboard: File,
    device: OwnedFd,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Pty {
    /// Runs `orchestra` with these arguments. Its stdout stays a pipe.
    pub fn start(project: &Project, term: &str, arguments: &str) -> Self {
        let (mut keyboard, mut device) = (0, 0);
        let mut size = libc::winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the pointers are valid or null, and on success both descriptors are new.
        let (keyboard, device) = unsafe {
            let code =
                libc::openpty(&mut keyboard, &mut device, null_mut(), null_mut(), &raw mut size);
            assert_eq!(code, 0);
            (File::from_raw_fd(keyboard), OwnedFd::from_raw_fd(device))
        };
        fcntl_setfd(&keyboard, FdFlags::CLOEXEC).unwrap();
        fcntl_setfd(&device, FdFlags::CLOEXEC).unwrap();

        let mut command = project.program(env!("CARGO_BIN_EXE_orchestra"));
        command.args(arguments.split_whitespace()).env("TERM", term);
        command.stdin(device.try_clone().unwrap()).stderr(device.try_clone().unwrap());
        // SAFETY: the closure makes only system calls, which are safe after a fork.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            });
        }
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { running: project.keep(&mut command), keyboard, device, screen }
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(text, || self.screen().contains(text));
    }

    /// Waits for the prompt that follows this text.
    #[track_caller]
    pub fn wait_for_prompt(&self, text: &str) {
        wait_until(text, || self.screen().split_once(text).is_some_and(|it| it.1.contains("> ")));
    }

    pub fn types(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    /// Pastes text as a terminal does: as a bracketed paste, if the program has enabled that mode.
    pub fn pastes(&self, text: &str) {
        let (screen, text) = (self.screen(), text.replace('\n', "\r"));
        if screen.rfind("\x1b[?2004h") > screen.rfind("\x1b[?2004l") {
            self.types(&format!("\x1b[200~{text}\x1b[201~"));
        } else {
            self.types(&text);
        }
    }

    pub fn process(&self) -> Process {
        self.running.process()
    }

    /// Waits for the run to end, and asserts that it restored the terminal's modes.
    pub fn finish(self) -> Ran {
        wait_until("the run to end", || !self.process().is_alive());
        let modes = tcgetattr(&self.device).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO), "{modes:?}");
        self.running.finish()
    }
}
