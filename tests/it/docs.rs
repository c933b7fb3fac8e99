//! The manual's examples. On each page, a block marked `file=NAME` is written to that file, and in
//! a `console` block each `$` line is run and must print the lines below it.

use regex::Regex;

use crate::support::{Project, files_under, repository};

#[test]
fn every_example_prints_what_the_manual_shows() {
    let blocks = Regex::new(r"(?ms)^```(\w+)(?: file=(\S+))?\n(.*?)^```$").unwrap();
    let mut commands = 0;
    let files = files_under(&repository().join("docs")).into_iter();
    let pages = files.filter(|it| it.extension().is_some_and(|it| it == "md"));
    for page in pages.chain([repository().join("README.md")]) {
        let (project, text) = (Project::empty(), std::fs::read_to_string(&page).unwrap());
        for block in blocks.captures_iter(&text) {
            if let Some(name) = block.get(2) {
                project.write(name.as_str(), &block[3]);
            }
            for example in
                format!("\n{}", &block[3]).split("\n$ ").skip(1).filter(|_| &block[1] == "console")
            {
                let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
                let ran = project.bash(command);
                assert_eq!(
                    ran.exits(0).stdout.trim(),
                    expected.trim(),
                    "{}: {command}",
                    page.display()
                );
                commands += 1;
            }
        }
    }
    assert!(commands >= 10, "only {commands} examples were found");
}

#[test]
fn the_readmes_first_command_runs() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let arguments =
        readme.lines().find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    let project = Project::empty();
    std::os::unix::fs::symlink(repository().join("pipelines"), project.path("pipelines")).unwrap();
    project.orchestra(arguments).exits(0).prints("Hello, Ada").says("scripted");
}

#[test]
fn every_option_is_in_the_command_reference() {
    let reference = std::fs::read_to_string(repository().join("docs/commands.md")).unwrap();
    let options = Regex::new(r"--[a-z-]+").unwrap();
    for command in
        "run validate status show log resume answer steer cancel fork cleanup test replay diff explain init doctor graph serve export".split(' ')
    {
        let help = Project::empty().orchestra(&format!("{command} --help")).stdout;
        for option in options.find_iter(&help).map(|it| it.as_str()).filter(|it| *it != "--help") {
            assert!(reference.contains(option), "{command} {option}");
        }
    }
}

/// The file under `docs/` must hold this text. `UPDATE_DOCS=1 cargo test` writes it anew.
#[track_caller]
pub fn is_generated(name: &str, text: &str) {
    let file = repository().join("docs").join(name);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&file, text).unwrap();
    }
    let kept = std::fs::read_to_string(file).unwrap_or_default();
    assert!(kept == text, "docs/{name} is out of date: run UPDATE_DOCS=1 cargo test");
}
