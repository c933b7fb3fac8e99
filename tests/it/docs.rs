//! The manual's examples, links and generated pages. On each page, a block marked `file=NAME` is
//! written to that file, and in a `console` block each `$` line is run and must print the lines
//! below it.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{Project, files_under, repository};

#[test]
fn every_example_prints_what_the_manual_shows() {
    let blocks = Regex::new(r"(?ms)^```(\w+)(?: file=(\S+))?\n(.*?)^```$").unwrap();
    let mut commands = 0;
    for page in pages() {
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
fn the_command_reference_is_the_binarys_help() {
    let mut page = String::from(
        "# Command reference\n\n\
         The `--help` of every command. [Commands](commands.md) has the exit codes and the JSON.\n\n\
         <!-- Made by `UPDATE_DOCS=1 cargo test --test it docs::`. Edit the help, not this page. -->\n",
    );
    add_help(&mut page, &Project::empty(), "");
    assert!(page.contains("\n## run\n"), "no command was found in the help");
    is_generated("reference.md", &page);
}

/// Adds a command's help, and then that of each command that it lists.
fn add_help(page: &mut String, project: &Project, command: &str) {
    let ran = project.orchestra(&format!("{command} --help"));
    let lines = || ran.exits(0).stdout.lines().map(str::trim_end);
    let title = if command.is_empty() { "orchestra" } else { command };
    let help = Vec::from_iter(lines()).join("\n");
    page.push_str(&format!("\n## {title}\n\n```text\n{help}\n```\n"));

    let listed = lines().skip_while(|it| *it != "Commands:").take_while(|it| !it.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    // A line that goes on from the one above is indented further.
    for name in names.filter(|it| !["", "help"].contains(it)) {
        add_help(page, project, format!("{command} {name}").trim());
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in links_of(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there =
                || anchor.is_empty() || anchors_of(&target).iter().any(|it| it == anchor);
            if !target.exists() || !is_there() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let links = links_of(&repository().join("README.md"));
    for page in pages().filter(|it| it.parent() == Some(&repository().join("docs"))) {
        let is_linked = links.iter().any(|link| repository().join(link) == page);
        assert!(is_linked, "{} is not in the README", page.display());
    }
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let files = files_under(&repository().join("docs")).into_iter();
    let pages = files.filter(|it| it.extension().is_some_and(|it| it == "md"));
    pages
        .chain(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|name| repository().join(name)))
}

/// A page without its blocks of code.
fn prose_of(page: &Path) -> String {
    let text = std::fs::read_to_string(page).unwrap();
    text.split("\n```").step_by(2).collect()
}

/// Those within the repository.
fn links_of(page: &Path) -> Vec<String> {
    let prose = prose_of(page);
    let links = prose.split("](").skip(1).filter_map(|rest| rest.split([')', ' ']).next());
    links.filter(|it| !it.contains("://")).map(str::to_owned).collect()
}

/// As GitHub makes them from the headings.
fn anchors_of(page: &Path) -> Vec<String> {
    let prose = prose_of(page).to_lowercase();
    let headings = prose.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_dropped = |it: char| !it.is_alphanumeric() && !" -_".contains(it);
    headings.map(|(_, words)| words.replace(is_dropped, "").replace(' ', "-")).collect()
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
