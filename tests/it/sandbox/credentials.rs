//! The credentials that the sandbox hides, and git's logins. Every secret here is made up.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::{after_agent, confined, reason, run, shell};
use crate::support::{Project, gave};

/// Writes each file into the user's home, and returns those that a command can read.
fn readable(project: &Project, files: &[&str]) -> Vec<String> {
    for file in files {
        project.write(&format!("../{file}"), format!("# {file}\n"));
    }
    let read: String = files.iter().map(|file| format!("cat ~/{file} 2>/dev/null\n")).collect();
    project.write("read.sh", read + "true");
    let ran = run(project);
    let output = ran.succeeds().json["context"]["tool.output"].as_str().unwrap();
    output.lines().map(|line| line.trim_start_matches("# ").to_owned()).collect()
}

fn reader() -> Project {
    after_agent("sh read.sh", "")
}

fn in_home(project: &Project, name: &str) -> String {
    project.home().with_file_name(name).display().to_string()
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn credential_stores_are_hidden_and_their_neighbours_are_not() {
    let hidden = ".ssh/id_rsa .aws/credentials .gnupg/private-keys-v1.d/a.key .kube/config \
        .docker/config.json .netrc .git-credentials .config/git/credentials .config/gh/hosts.yml \
        .config/gcloud/credentials.db .azure/tokens .mozilla/firefox/a/logins.json \
        .config/google-chrome/Default/Cookies .cargo/credentials.toml .pypirc .codex/auth.json \
        .claude/.credentials.json .gemini/oauth_creds.json home/.env home/git/other/a.git/config \
        .orchestra/.env";
    let plain =
        [".gitconfig", ".config/git/ignore", ".cargo/config.toml", "home/check.sh", "notes"];
    let files: Vec<_> = hidden.split_whitespace().chain(plain).collect();
    assert_eq!(readable(&reader(), &files), plain);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn the_store_and_orchestras_own_environment_are_hidden() {
    let project = Project::agent("").with_user_config(json!({})).env("SHOP_TOKEN", "made-up-51c9e");
    let calls = [
        "head -c 1 $ORCHESTRA_HOME/store.db",
        "head -c 1 $ORCHESTRA_HOME/store.db-wal",
        "cat $ORCHESTRA_HOME/orchestra.yaml",
        "cat /proc/$PPID/environ /proc/$PPID/task/*/environ 2>/dev/null | wc -c",
    ];
    let (_, calls) = confined(&project, calls.map(shell).into());
    calls[..3].iter().for_each(|call| gave(call, true, "`sandbox.readable`"));
    assert_eq!(calls[3]["output"], "0");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_store_is_hidden_where_a_variable_or_a_link_puts_it() {
    let mut project = reader();
    let moved = [
        ("XDG_CONFIG_HOME", "settings"),
        ("GNUPGHOME", "keys"),
        ("AWS_SHARED_CREDENTIALS_FILE", "work/aws"),
        ("CARGO_HOME", "rust"),
    ];
    for (variable, name) in moved {
        let path = in_home(&project, name);
        project = project.env(variable, &path);
    }
    let clusters = format!("{}:{}", in_home(&project, "work/one"), in_home(&project, "work/two"));
    project = project.env("KUBECONFIG", &clusters);
    project.sh("cd ~; mkdir -p dotfiles/docker .ssh; ln -s dotfiles/docker .docker
        ln -s ../dotfiles/id .ssh/id; ln -s /dev/null .netrc
        git config --global credential.helper 'store --file ~/work/passwords'");
    let files = "settings/gh/hosts.yml keys/secring work/aws work/one work/two work/passwords \
        rust/credentials.toml dotfiles/docker/config.json dotfiles/id dotfiles/vimrc work/plan";
    let files: Vec<_> = files.split_whitespace().collect();
    assert_eq!(readable(&project, &files), ["dotfiles/vimrc", "work/plan"]);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn only_readable_reveals_a_store_and_only_what_it_names() {
    let sandbox = json!({"readable": ["~/.kube", "~/.aws/config"], "writable": ["~/.config"]});
    let project = reader().with_user_config(json!({"sandbox": sandbox}));
    let files = [".kube/config", ".aws/config", ".aws/credentials", ".config/gh/hosts.yml"];
    assert_eq!(readable(&project, &files), files[..2]);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_refused_read_names_the_path_and_the_setting() {
    let project = after_agent("cat ~/.kube/config", "").file("../.kube/config", "");
    let told = reason(&run(&project));
    let advice =
        format!("hides {}/config: add it to `sandbox.readable`", in_home(&project, ".kube"));
    assert!(told.contains(&advice), "{told}");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn files_that_appear_during_a_run_are_readable_unless_they_are_credentials() {
    let project = Project::of_commands(
        r#"a [shape=box, prompt=Go]; before [script="cat ~/version"]
        install [script="cd ~; mkdir .aws sdk; echo key > .aws/key; echo tool > sdk/tool; echo 2 > v; mv v version", sandbox=off]
        after [script="cat ~/.aws/key; cat ~/sdk/tool ~/version"]
        start -> a -> before -> install -> after -> exit"#,
    );
    run(&project.file("../version", "1")).succeeds().holds("tool.output", "tool\n2");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn npm_gets_the_users_settings_without_their_tokens() {
    let settings = "registry=http://registry.invalid/\n//a.invalid/:_authToken=${NPM_TOKEN}\n";
    let secret = "//registry.invalid/:_authToken=made-up-9d2\n@shop:registry=http://ada:made-up-4@b.invalid/\n";
    let project = after_agent("cat ~/.npmrc $NPM_CONFIG_USERCONFIG 2>/dev/null; true", "");
    project.write("../.npmrc", format!("{settings}{secret}"));
    run(&project).holds("tool.output", format!("{settings}@shop:registry=http://b.invalid/"));
    project.write("../.npmrc", settings);
    run(&project).holds("tool.output", settings.trim());
}

/// A git server that asks for a login and refuses it. Returns its address and the headers it got.
fn git_server() -> (String, Arc<Mutex<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, seen) = (listener.local_addr().unwrap(), Arc::<Mutex<String>>::default());
    let headers = seen.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            headers.lock().unwrap().push_str(&request.to_lowercase());
            let reply = "HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm=\"git\"\r\n\
                Content-Length: 0\r\nConnection: close\r\n\r\n";
            let _ = stream.write_all(reply.as_bytes());
        }
    });
    (address.to_string(), seen)
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn git_pushes_with_none_of_the_users_logins_unless_the_node_opts_out() {
    let logins = [
        "git config --global credential.helper \"!$HOME/helper\"",
        "git config credential.http://HOST.helper \"!$HOME/helper\"",
        "git config --global core.askPass ~/helper",
        "git config http.http://HOST/.extraHeader 'Authorization: Basic bWFkZTp1cA=='",
        "git remote set-url origin http://ada:made-up-77@HOST/a.git",
        "git remote set-url --push origin http://ada:made-up-77@HOST/a.git",
        "git config --global url.http://ada:made-up-77@HOST/.insteadOf http://HOST/",
        "echo machine 127.0.0.1 login ada password made-up-77 > ~/.netrc",
    ];
    for login in logins {
        for opts_out in [false, true] {
            let (host, seen) = git_server();
            let attribute = if opts_out { "sandbox=off" } else { "" };
            let project = after_agent("git push origin main", attribute).in_git();
            project.write("../helper", "#!/bin/sh\necho username=ada; echo password=made-up-77\n");
            let script =
                format!("chmod +x ~/helper; git remote add origin http://HOST/a.git; {login}");
            project.sh(&script.replace("HOST", &host));
            let told = reason(&run(&project));
            assert_eq!(seen.lock().unwrap().contains("authorization"), opts_out, "{login}");
            assert_eq!(told.contains("has no git credentials"), !opts_out, "{login}: {told}");
        }
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn the_ssh_agent_is_unknown_unless_its_socket_is_allowed() {
    let project = after_agent("echo $SSH_AUTH_SOCK$GIT_ASKPASS$SSH_ASKPASS.", "");
    let socket = in_home(&project, "agent.sock");
    let project =
        project.env("SSH_AUTH_SOCK", &socket).env("GIT_ASKPASS", "a").env("SSH_ASKPASS", "b");
    run(&project).holds("tool.output", ".");
    let project = project.with_user_config(json!({"sandbox": {"sockets": [socket]}}));
    run(&project).holds("tool.output", format!("{socket}."));
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_agent_can_commit_and_tag_for_a_user_who_signs_everything() {
    let project = Project::agent("").in_git();
    project.sh("git config --global user.name Ada; git config --global user.email ada@localhost
        git config --global commit.gpgSign true; git config tag.gpgSign true
        git config --global gpg.program false");
    let calls = json!([shell("git commit -q --allow-empty -m Mine && git tag -m One v1")]);
    gave(&confined(&project, calls).1[0], false, "");
    assert_eq!(project.sh("git log -1 --format=%s v1"), "Mine");
}

#[test]
fn the_review_workflow_fetches_a_pull_request_with_the_users_login() {
    let (host, seen) = git_server();
    let project = Project::empty().file("../script.yaml", "nodes: {}").in_git();
    project.write("../.git-credentials", format!("http://ada:made-up-77@{host}\n"));
    project.sh(&format!(
        "git config --global credential.helper store; git remote add origin http://{host}/a.git"
    ));
    project.orchestra("run review pr=1 --script ../script.yaml").exits(2);
    assert!(seen.lock().unwrap().contains("authorization"));
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_login_in_the_users_git_settings_is_hidden_from_a_worktree() {
    let project = super::agent("", json!({}));
    let calls = json!([shell(r#"cat "$CHECKOUT/.git/config""#), shell("git status --short")]);
    let (_, before) = confined(&project, calls.clone());
    assert!(before[0].to_string().contains("[core]"), "{before:?}");

    project.sh(
        "git config http.https://forge.invalid/.extraHeader 'Authorization: Basic bWFkZTp1cA=='",
    );
    let (_, after) = confined(&project, calls);
    assert!(after[0].to_string().contains(super::DENIED), "{after:?}");
    assert!(!after[1].to_string().contains(super::DENIED), "{after:?}");
}
