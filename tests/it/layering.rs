//! The rules of `docs/architecture.md` about what each module may use.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{files_under, repository};

/// A module may use itself and the modules before it.
const LAYERS: &[&str] = &[
    "model", "lang", "machine", "report", "timer", "config", "store", "process", "llm", "export",
    "git", "forge", "prompt", "tools", "agent", "human", "env", "steps", "runtime", "testing",
    "cluster", "service", "server", "cli", "api", "fuzz",
];
const PURE: [&str; 5] = ["model", "lang", "machine", "report", "prompt"];

struct SourceFile {
    path: PathBuf,
    module: String,
    text: String,
}

impl SourceFile {
    fn without_comments(&self) -> String {
        let code = self.text.lines().filter(|line| !line.trim_start().starts_with("//"));
        code.collect::<Vec<_>>().join("\n")
    }
}

/// Every file under `src`, apart from the crate roots and the files of unit tests.
fn source_files() -> Vec<SourceFile> {
    let root = repository().join("src");
    let mut files = Vec::new();
    for path in files_under(&root) {
        let relative = path.strip_prefix(&root).unwrap().with_extension("");
        let parts: Vec<_> = relative.iter().map(|part| part.to_str().unwrap()).collect();
        if !matches!(parts[..], ["lib" | "main"]) && !parts.contains(&"tests") {
            let text = std::fs::read_to_string(&path).unwrap();
            files.push(SourceFile { module: parts[0].to_owned(), text, path });
        }
    }
    files
}

fn assert_absent(pattern: &Regex, text: &str, path: &Path, rule: &str) {
    let found = pattern.find(text).map(|found| found.as_str());
    assert!(found.is_none(), "{} has {found:?}, but {rule}", path.display());
}

#[test]
fn the_layers_are_exactly_the_modules() {
    let mut modules: Vec<_> = source_files().into_iter().map(|file| file.module).collect();
    modules.sort();
    modules.dedup();
    let mut layers = LAYERS.to_vec();
    layers.sort();
    assert_eq!(modules, layers);
}

#[test]
fn a_module_uses_only_those_above_it() {
    let uses = Regex::new(r"crate::(\{|\w+)").unwrap();
    for file in source_files() {
        let rank = LAYERS.iter().position(|layer| *layer == file.module).unwrap();
        for used in uses.captures_iter(&file.without_comments()) {
            let is_allowed = LAYERS[..=rank].contains(&&used[1]);
            assert!(is_allowed, "{} uses {}", file.path.display(), &used[0]);
        }
    }
}

#[test]
fn a_pure_module_uses_nothing_outside_the_program() {
    let impure = Regex::new(r"\basync\b|tokio|fastrand|std::(\{|fs|env|io|net|process|thread)|SystemTime|Instant|::now\(").unwrap();
    for file in source_files().iter().filter(|file| PURE.contains(&file.module.as_str())) {
        assert_absent(&impure, &file.without_comments(), &file.path, "its module is pure");
    }
}

#[test]
fn a_step_handler_does_not_know_its_environment() {
    // A command's code is a `shell::Script`, which has nothing to do with `--script`.
    let shell_code = Regex::new(r"shell::Script|rendered\.script").unwrap();
    let environments = Regex::new(
        r"(?i)simulat|(\b|_)script|\bstub|\bmock|replay|playback|LocalEnvironment|is_real\(",
    )
    .unwrap();
    let direct_access = Regex::new(concat!(
        r"(std|tokio)::(\{|fs|process|net|env)|SystemTime|Instant|env::now|run_context\.folder|",
        r"\.(exists|try_exists|is_file|is_dir|is_symlink|metadata|symlink_metadata|canonicalize|",
        r"read_dir|read_link)\(",
    ))
    .unwrap();
    for file in source_files().iter().filter(|file| file.module == "steps") {
        let text = shell_code.replace_all(&file.text, "");
        assert_absent(&environments, &text, &file.path, "no handler may know its environment");
        assert_absent(&direct_access, &text, &file.path, "a handler must use its environment");
    }
}
