//! What this kernel's Landlock can do, and how tests run without it.

use std::fs;
use std::os::unix::fs::DirBuilderExt;

use serde_json::{Value, json};

use super::Project;

/// The kernel's version of Landlock. It confines files from 2, TCP from 4, signals from 6, and Unix
/// sockets that have a path from 9.
#[cfg(target_os = "linux")]
pub fn version() -> i64 {
    // SAFETY: with this flag and no attributes, the call only returns a number.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1usize) as i64 }
}

#[cfg(not(target_os = "linux"))]
pub fn version() -> i64 {
    0
}

impl Project {
    /// Writes the user's own configuration.
    pub fn with_user_config(self, config: Value) -> Self {
        self.file("../home/orchestra.yaml", config.to_string())
    }

    /// Whether Orchestra has not created its home. Without Landlock, the home has the waiver in it.
    pub fn has_no_home(&self) -> bool {
        let entries = self.home().read_dir().map(Iterator::count);
        entries.map_or(true, |count| version() < 2 && count == 1)
    }

    /// Where there is no Landlock, Orchestra refuses to run an agent until the user turns the
    /// sandbox off. This does so, unless the test has chosen a mode. Tests of the sandbox itself
    /// assert that Landlock is there.
    pub(super) fn waive_missing_sandbox(&self) {
        if version() >= 2 {
            return;
        }
        let path = self.home().join("orchestra.yaml");
        let text = fs::read_to_string(&path).unwrap_or_else(|_| "{}".to_owned());
        let Ok(mut config @ Value::Object(_)) = serde_saphyr::from_str::<Value>(&text) else {
            return;
        };
        if config["sandbox"]["mode"].is_null() && config["sandbox"]["image"].is_null() {
            config["sandbox"]["mode"] = json!("off");
            // Some tests make the home unwritable on purpose.
            let _ = fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(self.home())
                .and_then(|()| fs::write(path, config.to_string()));
        }
    }
}
