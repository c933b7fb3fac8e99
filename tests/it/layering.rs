//! The two rules of `docs/architecture.md`.

use regex::Regex;

use crate::support::{files_under, repository};

const LAYERS: [&str; 20] = [
    "model",
    "lang",
    "machine",
    "view",
    "config",
    "store",
    "process",
    "llm",
    "mirror",
    "temporal",
    "workspace",
    "prompt",
    "tools",
    "backend",
    "human",
    "handler",
    "engine",
    "suite",
    "server",
    "cli",
];
const PURE: [&str; 5] = ["model", "lang", "machine", "view", "prompt"];

#[test]
fn a_module_uses_only_those_above_it_and_the_pure_ones_nothing_outside() {
    let uses = Regex::new(r"crate::(\{|\w+)").unwrap();
    let impure = Regex::new(r"\basync\b|tokio|fastrand|std::(\{|fs|env|io|net|process|thread)|SystemTime|Instant|::now\(").unwrap();
    let source = repository().join("src");
    for path in files_under(&source)
        .iter()
        .filter(|path| path.parent() != Some(&source) && !path.ends_with("tests.rs"))
    {
        let module = path.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap();
        let rank =
            LAYERS.iter().position(|layer| *layer == module).expect("a module that has no layer");
        let text = std::fs::read_to_string(path).unwrap();
        let code: Vec<_> =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let code = code.join("\n");
        for used in uses.captures_iter(&code) {
            assert!(LAYERS[..=rank].contains(&&used[1]), "{} uses {}", path.display(), &used[0]);
        }
        let found = impure.find(&code).filter(|_| PURE.contains(&module));
        assert!(found.is_none(), "{} is not pure: {found:?}", path.display());
    }
}
