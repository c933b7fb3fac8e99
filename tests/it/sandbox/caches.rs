//! The parts of the user's home that build tools may write.

use super::{after_agent, run};
use crate::support::Project;

/// Writes each file in the user's home from a command, and returns those that it could.
fn written<'a>(project: &Project, files: &[&'a str]) -> Vec<&'a str> {
    let write = |file: &&str| format!("mkdir -p \"$(dirname ~/{file})\"; echo new > ~/{file}\n");
    project.write("write.sh", files.iter().map(write).collect::<String>() + "true");
    run(project).succeeds();
    files.iter().copied().filter(|file| project.read(&format!("../{file}")) == "new\n").collect()
}

fn writer() -> Project {
    after_agent("sh write.sh", "")
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn downloads_are_writable_and_programs_and_settings_are_not() {
    let downloads = ".cargo/registry/a .cargo/git/a .cargo/.package-cache .m2/repository/a \
        .gradle/caches/a go/pkg/mod/a .npm/_cacache/a .local/share/pnpm/store/a \
        .bun/install/cache/a .cache/pip/a";
    let owned = ".cargo/bin/tool .cargo/config.toml .cargo/env .rustup/toolchains/stable/bin/rustc \
        .m2/settings.xml .gradle/init.d/a .gradle/gradle.properties go/bin/tool .npmrc \
        .local/share/pnpm/pnpm .local/share/uv/tools/a .local/bin/tool .bun/install/global/a \
        .yarn/bin/yarn .nuget/NuGet/NuGet.Config";
    let project = writer();
    let files: Vec<_> = downloads.split_whitespace().chain(owned.split_whitespace()).collect();
    for file in &files {
        project.write(&format!("../{file}"), "");
    }
    assert_eq!(written(&project, &files), Vec::from_iter(downloads.split_whitespace()));
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn the_missing_caches_of_the_projects_tools_are_created() {
    let project = writer().file("go.mod", "").file("mvnw", "").file("Cargo.toml", "");
    let files = ["go/pkg/mod/a", ".m2/repository/a", ".cargo/registry/a", ".cache/any/a"];
    assert_eq!(written(&project, &files), files);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_cache_is_writable_where_a_setting_moves_it_but_never_on_the_path() {
    let project = writer().file("Cargo.toml", "").file("../.npmrc", "cache=~/npm-cache\n");
    let home = project.home().parent().unwrap().display().to_string();
    let path = format!("{home}/.cache/tools/bin:{}", std::env::var("PATH").unwrap());
    let project = project
        .file("../.cache/tools/bin/tool", "")
        .file("../.cache/other/a", "")
        .file("../rust/bin/tool", "")
        .env("CARGO_HOME", &format!("{home}/rust"))
        .env("GOCACHE", &format!("{home}/go-cache"))
        .env("PIP_CACHE_DIR", &home)
        .env("PATH", &path);
    let caches = ["rust/registry/a", "go-cache/a", "npm-cache/a", ".cache/other/a"];
    let files = [&caches[..], &["rust/bin/tool", ".cache/tools/bin/tool", ".profile"]].concat();
    assert_eq!(written(&project, &files), caches);
}
