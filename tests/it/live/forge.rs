//! Pushes and pull requests on a real Gitea.

mod feature;

use serde_json::{Value, json};

use crate::support::provider::unique;
use crate::support::{Project, wait_until};

/// A private repository on the Gitea that `tests/live/run` has started.
pub(super) struct Gitea {
    server: String,
    token: String,
    name: String,
}

impl Gitea {
    /// Makes the project a repository whose `origin` is a new one there, with `main` pushed. The
    /// project gets `GITEA_TOKEN` and no other credential. `config` is the rest of `orchestra.yaml`.
    pub fn hosting(project: Project, mut config: Value) -> (Project, Self) {
        let given = |name| std::env::var(name).expect("run this with tests/live/run");
        let gitea = Self {
            server: format!("http://{}", given("ORCHESTRA_LIVE_FORGE")),
            token: given("ORCHESTRA_LIVE_FORGE_TOKEN"),
            name: unique(&format!("project{}", std::process::id())),
        };
        gitea.call("user/repos", Some(json!({"name": gitea.name, "private": true})));
        config["forge"] = json!({"kind": "gitea", "api_base": gitea.server});
        let project = project.file("orchestra.yaml", config.to_string()).in_git().trusted();
        let project = project.env("GITEA_TOKEN", &gitea.token);
        project.sh(&format!("git remote add origin {}", gitea.address()));
        Self::push(&project, "main");
        // Until a queue has dealt with the first push, the routes of pull requests answer 404.
        let route = format!("repos/tester/{}", gitea.name);
        wait_until("Gitea to see the push", || gitea.call(&route, None)["empty"] == false);
        (project, gitea)
    }

    pub fn address(&self) -> String {
        format!("{}/tester/{}.git", self.server, self.name)
    }

    fn push(project: &Project, refspecs: &str) {
        project.sh(&format!(
            r#"git -c http.extraHeader="Authorization: token $GITEA_TOKEN" push -q origin {refspecs}"#
        ));
    }

    /// A POST if there is a body.
    fn call(&self, route: &str, body: Option<Value>) -> Value {
        let mut curl = Project::empty().program("curl");
        curl.current_dir("/").args([
            "-sS",
            "--fail-with-body",
            "-H",
            "Content-Type: application/json",
        ]);
        curl.args(["-H", &format!("Authorization: token {}", self.token)]);
        curl.args(body.iter().flat_map(|body| ["-d".to_owned(), body.to_string()]));
        let output = curl.arg(format!("{}/api/v1/{route}", self.server)).output().unwrap();
        assert!(output.status.success(), "{route}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Every page of a list of the repository's.
    fn list(&self, route: &str) -> Vec<Value> {
        let page = |at| self.call(&format!("repos/tester/{}/{route}&page={at}", self.name), None);
        let pages = (1..).map(|at| page(at).as_array().cloned().unwrap_or_default());
        pages.take_while(|page| !page.is_empty()).flatten().collect()
    }

    /// Open or not, the newest first.
    pub fn pulls(&self) -> Vec<Value> {
        self.list("pulls?state=all")
    }

    /// Of the commits on a branch, the newest first.
    pub fn subjects(&self, branch: &str) -> Vec<String> {
        let subject =
            |it: &Value| Some(it["commit"]["message"].as_str()?.lines().next()?.to_owned());
        self.list(&format!("commits?sha={branch}")).iter().filter_map(subject).collect()
    }
}

/// It fails between its two `pull_request` nodes until `~/ready` exists.
fn proposing_twice() -> Project {
    Project::with(
        r#"workspace=worktree; edit [shape=parallelogram, script="echo new > new.txt"]
        more [shape=parallelogram, script="test -e ~/ready && echo more > more.txt"]
        pr [type=pull_request, title="Add a café", body="Why.\n\n- one", draft=true]
        again [type=pull_request, title="Add more"]; start -> edit -> pr -> more -> again -> exit"#,
    )
}

#[test]
#[ignore = "needs a real Gitea"]
fn the_token_alone_pushes_and_opens_a_pull_request_that_a_repeat_finds() {
    let (project, gitea) = Gitea::hosting(proposing_twice().file("../ready", ""), json!({}));
    project
        .sh("git config --global credential.helper store && ! GIT_TERMINAL_PROMPT=0 git ls-remote");
    let ran = project.run();
    ran.succeeds();
    let [pull] = gitea.pulls().try_into().unwrap();
    ran.holds("pr.url", pull["html_url"].clone()).holds("pr.number", 1);
    assert!(pull["title"] == "WIP: Add a café" && pull["body"] == "Why.\n\n- one", "{pull:#}");
    assert!(pull["draft"] == true && pull["base"]["ref"] == "main", "{pull:#}");
    assert_eq!(pull["head"]["ref"], ran.branch());
    assert_eq!(gitea.subjects(ran.branch()), ["Add more", "Add a café", "Start"]);
    assert!(!format!("{ran:?}").contains(&gitea.token));
    project.bash(r#"grep -rlF "$GITEA_TOKEN" ~"#).exits(1);
}

#[test]
#[ignore = "needs a real Gitea"]
fn a_repeat_finds_its_pull_request_behind_a_page_of_newer_ones() {
    let (project, gitea) = Gitea::hosting(proposing_twice(), json!({}));
    let ran = project.run();
    ran.has_status("failed").holds("pr.number", 1);
    let others: Vec<_> = (0..52).map(|at| format!("other{at}")).collect();
    Gitea::push(&project, &format!("{}:refs/heads/{{{}}}", ran.branch(), others.join(",")));
    for head in &others {
        let pull = json!({"title": head, "head": head, "base": "main"});
        gitea.call(&format!("repos/tester/{}/pulls", gitea.name), Some(pull));
    }
    project.write("../ready", "");
    project.resume().succeeds().holds("pr.number", 1);
    assert_eq!(gitea.pulls().len(), 53);
}

#[test]
#[ignore = "needs a real Gitea"]
fn the_token_alone_clones_a_repository_that_is_absent() {
    let (project, gitea) = Gitea::hosting(proposing_twice().file("../ready", ""), json!({}));
    let mut config: Value = serde_json::from_str(&project.read("orchestra.yaml")).unwrap();
    config["workspace"] = json!({"repos": {"app": {"path": "../app", "remote": gitea.address()}}});
    project.write("orchestra.yaml", config.to_string());
    project.run().succeeds().holds("pr.url", gitea.pulls()[0]["html_url"].clone());
}
