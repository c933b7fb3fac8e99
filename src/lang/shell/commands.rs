//! Reads the simple commands of a script, well enough to see what they assign and run.

use std::collections::BTreeSet;

use super::SLOT;
use super::scan::{Quoting, Scan};

pub(super) const SEPARATORS: [char; 7] = ['\n', ';', '&', '|', '(', ')', '`'];

/// The script with everything quoted blanked out, so that it splits into commands and words.
pub(super) fn skeleton(code: &str, scan: &Scan) -> String {
    let blanked = code.bytes().zip(&scan.quoting).map(|(byte, quoting)| match quoting {
        Quoting::Comment | Quoting::Heredoc | Quoting::QuotedHeredoc => ' ',
        _ if byte == 0 => SLOT,
        Quoting::Bare if byte.is_ascii() => char::from(byte),
        _ => '%',
    });
    blanked.collect()
}

fn words(command: &str) -> Vec<&str> {
    const KEYWORDS: [&str; 10] =
        ["if", "then", "elif", "else", "while", "until", "do", "!", "{", "time"];
    command.split_whitespace().skip_while(|word| KEYWORDS.contains(word)).collect()
}

fn assignment(word: &str) -> Option<&str> {
    let name = word.split_once('=')?.0.trim_end_matches('+');
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_').then_some(name)
}

/// The variables that the script assigns. These belong to the shell, so `$name` does not expand for
/// them.
pub(crate) fn assigned_names(code: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for words in skeleton(code, &Scan::of(code)).split(SEPARATORS).map(words) {
        let leading: Vec<_> = words.iter().map_while(|word| assignment(word)).collect();
        let by_builtin: &[&str] = match &words[leading.len()..] {
            ["for" | "select", name, ..]
            | ["printf", "-v", name, ..]
            | ["getopts", _, name, ..] => std::slice::from_ref(name),
            ["export" | "local" | "declare" | "typeset" | "readonly", rest @ ..] => rest,
            ["read" | "mapfile" | "readarray", rest @ ..] => {
                rest.split(|word| word.starts_with('<')).next().unwrap_or_default()
            }
            _ => &[],
        };
        let by_builtin = by_builtin.iter().map(|word| assignment(word).unwrap_or(word));
        names.extend(leading.iter().copied().chain(by_builtin).map(str::to_owned));
    }
    names
}

#[derive(Debug, PartialEq)]
pub(crate) struct Interpreter {
    pub name: String,
}

impl Interpreter {
    /// False for the text filters, where a value in the script is the usual way to write a pattern.
    pub fn runs_any_code(&self) -> bool {
        !TEXT_FILTERS.contains(&self.name.as_str())
    }
}

const TEXT_FILTERS: [&str; 3] = ["awk", "sed", "jq"];

/// The program, if any, that would run an inserted value as part of its own script. If there are
/// several, prefers the first that is not a text filter.
pub(crate) fn interpreter_of_a_slot(code: &str) -> Option<Interpreter> {
    let scan = Scan::of(code);
    let skeleton = skeleton(code, &scan);
    let in_arguments = skeleton.split(SEPARATORS).map(words).filter_map(|words| {
        // These programs print or search for their arguments, and never run them.
        if matches!(words.first(), Some(&("echo" | "printf" | "grep" | "rg" | "pgrep"))) {
            return None;
        }
        (0..words.len()).find_map(|at| {
            let program = program(words[at]);
            let is_code = match program {
                "eval" | "trap" => at == 0 && words.iter().any(|word| word.contains(SLOT)),
                _ => script_argument(program, &words[at + 1..])
                    .is_some_and(|word| word.contains(SLOT)),
            };
            is_code.then(|| program.to_owned())
        })
    });
    let fed = scan.heredocs.iter().filter(|doc| code[doc.body.clone()].contains(SLOT));
    let in_heredocs = fed.filter_map(|heredoc| {
        let words = words(skeleton[..heredoc.opener.start].rsplit(SEPARATORS).next()?);
        let launchers = words.iter().take_while(|word| {
            ["env", "sudo", "exec"].contains(word) || assignment(word).is_some()
        });
        let (first, arguments) = words[launchers.count()..].split_first()?;
        let reads_stdin = arguments.iter().all(|word| word.starts_with(['-', '<']));
        let program = program(first);
        (reads_stdin && code_flags(program).is_some()).then(|| program.to_owned())
    });
    let all = in_arguments.chain(in_heredocs).map(|name| Interpreter { name });
    all.min_by_key(|interpreter| !interpreter.runs_any_code())
}

/// The program's name without its folder and version: `/usr/bin/python3.12` gives `python`.
fn program(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or(word);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// The letters of the options after which this program takes a script.
fn code_flags(program: &str) -> Option<&'static str> {
    match program {
        "sh" | "bash" | "dash" | "zsh" | "ksh" | "fish" | "python" | "psql" => Some("c"),
        "node" | "bun" => Some("ep"),
        "perl" | "ruby" | "lua" | "mysql" | "osascript" | "Rscript" => Some("eE"),
        "php" => Some("r"),
        _ => None,
    }
}

/// The argument that is the program's own script. Options end at the first operand.
fn script_argument<'a>(program: &str, arguments: &[&'a str]) -> Option<&'a str> {
    let takes_script_first = TEXT_FILTERS.contains(&program);
    let is_shell = program.ends_with("sh");
    let letters = code_flags(program).or(takes_script_first.then_some(""))?;
    let (mut words, mut is_announced) = (arguments.iter().copied(), takes_script_first);
    while let Some(word) = words.next() {
        match word {
            "-f" if takes_script_first => return None,
            "-v" | "-F" if takes_script_first => _ = words.next(),
            "--arg" | "--argjson" | "--rawfile" | "--slurpfile" => _ = words.nth(1),
            "--eval" | "<<<" => is_announced = true,
            _ if word.starts_with("--") => {}
            // Handles combined shell options such as `-ce` and `-euo pipefail`.
            _ if is_shell && word.starts_with(['-', '+']) => {
                is_announced |= word.contains('c');
                if word.ends_with(['o', 'O']) {
                    words.next();
                }
            }
            _ if word.starts_with('-') => is_announced |= word.ends_with(|c| letters.contains(c)),
            operand => return is_announced.then_some(operand),
        }
    }
    None
}
