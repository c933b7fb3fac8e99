//! Fake GitHub and GitLab servers on loopback. They serve the pull request routes of the REST APIs,
//! over a bare repository on disk.

use std::collections::{HashMap, VecDeque};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Project;
use super::http::{Disconnect, serve_connection};

pub const TOKEN: &str = "forge-planted-0123456789abcdef";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Github,
    Gitlab,
}

pub const KINDS: [Kind; 2] = [Kind::Github, Kind::Gitlab];

impl Kind {
    fn pick<T>(self, github: T, gitlab: T) -> T {
        if self == Self::Github { github } else { gitlab }
    }

    pub fn variable(self) -> &'static str {
        self.pick("GITHUB_TOKEN", "GITLAB_TOKEN")
    }

    /// The project's path. On GitLab it is in a subgroup.
    fn project(self) -> &'static str {
        self.pick("acme/widgets", "acme/tools/widgets")
    }
}

/// What goes wrong with one request to open a pull request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The request is rejected with this status.
    Status(u16),
    /// The pull request is opened, and the connection is closed with no reply.
    LostReply,
    /// The pull request is opened, and no reply is sent for as long as the client waits.
    Silence,
    /// Another client opens the same pull request a moment earlier.
    Race,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pull {
    pub url: String,
    pub head: String,
    pub base: String,
    pub title: String,
    pub body: String,
    pub is_draft: bool,
    pub is_from_a_fork: bool,
    pub is_closed: bool,
}

struct Request {
    method: Method,
    path: String,
    query: HashMap<String, String>,
    headers: HeaderMap,
    body: Value,
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// An HTTP status and a JSON body.
type Reply = (u16, Value);

/// What the forge does with a request.
enum Action {
    Reply(Reply),
    Disconnect,
    NeverReply,
}

/// Handles every path, because a forge checks the token before it looks at the path.
async fn handle(
    State(state): State<Arc<Mutex<ForgeState>>>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let request = Request { method, path: uri.path().to_owned(), query, headers, body };
    let action = state.lock().unwrap().answer(&request);
    match action {
        Action::Reply((status, body)) => {
            (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
        }
        Action::Disconnect => Disconnect.into_response(),
        Action::NeverReply => std::future::pending().await,
    }
}

struct ForgeState {
    kind: Kind,
    address: String,
    bare: PathBuf,
    pulls: Vec<Pull>,
    faults: VecDeque<Fault>,
    methods: Vec<String>,
}

impl ForgeState {
    fn answer(&mut self, request: &Request) -> Action {
        self.methods.push(request.method.to_string());
        if let Some(rejection) = self.rejection(request) {
            return Action::Reply(rejection);
        }
        if request.method == Method::GET {
            return Action::Reply(self.list(request));
        }
        match self.faults.pop_front() {
            None => Action::Reply(self.open(request)),
            Some(Fault::Status(status)) => Action::Reply((status, json!({"message": "Not now"}))),
            Some(Fault::LostReply) => {
                self.open(request);
                Action::Disconnect
            }
            Some(Fault::Silence) => {
                self.open(request);
                Action::NeverReply
            }
            Some(Fault::Race) => {
                self.open(request);
                Action::Reply(self.open(request))
            }
        }
    }

    fn rejection(&self, request: &Request) -> Option<Reply> {
        let kind = self.kind;
        let has_token = request.header("authorization") == format!("Bearer {TOKEN}")
            || kind == Kind::Gitlab && request.header("private-token") == TOKEN;
        let route = kind.pick(
            "/api/v3/repos/acme/widgets/pulls",
            "/api/v4/projects/acme%2Ftools%2Fwidgets/merge_requests",
        );
        let (status, message) = match request.method.as_str() {
            _ if kind == Kind::Github && request.header("user-agent").is_empty() => {
                (403, "Please make sure your request has a User-Agent header")
            }
            _ if !has_token => (401, kind.pick("Bad credentials", "401 Unauthorized")),
            _ if request.path != route => (404, kind.pick("Not Found", "404 Project Not Found")),
            "GET" => return None,
            "POST" if request.header("content-type") == "application/json" => return None,
            _ => (400, "Bad request"),
        };
        Some((status, json!({"message": message})))
    }

    /// Lists the first page of matching pull requests, newest first.
    fn list(&self, request: &Request) -> Reply {
        let kind = self.kind;
        let filter = |name: &str| request.query.get(name).map(String::as_str);
        let state = filter("state").unwrap_or(kind.pick("open", "all"));
        if ![kind.pick("open", "opened"), "closed", "all"].contains(&state) {
            return (kind.pick(422, 400), json!({"error": "state does not have a valid value"}));
        }
        let is_wanted = |pull: &Pull| {
            let owner = if pull.is_from_a_fork { "stranger" } else { "acme" };
            // GitHub ignores a `head` that names no owner.
            let has_head = kind.pick(
                filter("head")
                    .and_then(|it| it.split_once(':'))
                    .is_none_or(|it| it == (owner, &pull.head)),
                filter("source_branch").is_none_or(|it| it == pull.head),
            );
            has_head
                && filter(kind.pick("base", "target_branch")).is_none_or(|it| it == pull.base)
                && (state == "all" || pull.is_closed == (state == "closed"))
        };
        let found = (0..self.pulls.len()).rev().filter(|index| is_wanted(&self.pulls[*index]));
        (200, found.take(kind.pick(30, 20)).map(|index| self.pull_json(index)).collect())
    }

    fn pull_json(&self, index: usize) -> Value {
        let (pull, number) = (&self.pulls[index], index + 1);
        let source = if pull.is_from_a_fork { 8 } else { 7 };
        let state = if pull.is_closed { "closed" } else { self.kind.pick("open", "opened") };
        let sha = self.git(&["rev-parse", "--verify", &format!("refs/heads/{}", pull.head)]);
        self.kind.pick(
            json!({
                "id": 9000 + number, "number": number, "state": state, "title": pull.title,
                "url": format!("{}/api/v3/repos/acme/widgets/pulls/{number}", self.address),
                "html_url": pull.url, "body": pull.body, "draft": pull.is_draft,
                "head": {"ref": pull.head, "sha": sha, "repo": {"id": source}},
                "base": {"ref": pull.base, "repo": {"id": 7}},
            }),
            json!({
                "id": 9000 + number, "iid": number, "state": state, "title": pull.title,
                "web_url": pull.url, "description": pull.body, "draft": pull.is_draft, "sha": sha,
                "source_branch": pull.head, "source_project_id": source,
                "target_branch": pull.base, "target_project_id": 7,
            }),
        )
    }

    fn open(&mut self, request: &Request) -> Reply {
        let kind = self.kind;
        let names = kind.pick(
            ["title", "head", "base", "body"],
            ["title", "source_branch", "target_branch", "description"],
        );
        let values = names.map(|name| request.body[name].as_str().unwrap_or_default().to_owned());
        let invalid =
            |error: Value| (422, json!({"message": "Validation Failed", "errors": [error]}));
        let custom = |text: String| {
            invalid(json!({"resource": "PullRequest", "code": "custom", "message": text}))
        };
        for (index, (name, value)) in names.iter().zip(&values).enumerate().take(3) {
            let field =
                |code| invalid(json!({"resource": "PullRequest", "field": name, "code": code}));
            if value.is_empty() {
                let missing = json!({"error": format!("{name} is missing")});
                return kind.pick(field("missing_field"), (400, missing));
            } else if index > 0 && self.git(&["show-ref", &format!("refs/heads/{value}")]).is_none()
            {
                let absent = json!({"message": {*name: ["does not exist"]}});
                return kind.pick(field("invalid"), (400, absent));
            }
        }
        let [title, head, base, body] = values;
        let is_duplicate =
            |it: &Pull| !it.is_closed && !it.is_from_a_fork && it.head == head && it.base == base;
        if let Some(index) = self.pulls.iter().position(is_duplicate) {
            let message = format!(
                "Another open merge request already exists for this source branch: !{}",
                index + 1
            );
            return kind.pick(
                custom(format!("A pull request already exists for acme:{head}.")),
                (409, json!({"message": [message]})),
            );
        } else if title.chars().count() > 255 {
            let message =
                json!({"message": {"title": ["is too long (maximum is 255 characters)"]}});
            return kind.pick(custom("title is too long".to_owned()), (400, message));
        } else if kind == Kind::Github
            && self.git(&["merge-base", "--is-ancestor", &head, &base]).is_some()
        {
            return custom(format!("No commits between {base} and {head}"));
        }
        let is_draft = kind.pick(request.body["draft"] == true, title.starts_with("Draft:"));
        let (route, number) = (kind.pick("pull", "-/merge_requests"), self.pulls.len() + 1);
        let url = format!("{}/{}/{route}/{number}", self.address, kind.project());
        self.pulls.push(Pull { url, head, base, title, body, is_draft, ..Pull::default() });
        (201, self.pull_json(number - 1))
    }

    fn git(&self, arguments: &[&str]) -> Option<String> {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("GIT_DIR", &self.bare);
        let output = git.args(arguments).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

pub struct Forge(Arc<Mutex<ForgeState>>);

impl Forge {
    /// Makes the project a repository whose `origin` is on a new forge, with `main` pushed. Git is
    /// redirected to `../remote.git`. `config` is the rest of `orchestra.yaml`. No token is set.
    pub fn hosting(project: Project, kind: Kind, mut config: Value) -> (Project, Self) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let api_base = format!("{address}/api/{}", kind.pick("v3", "v4"));
        config["forge"] = json!({"kind": kind.pick("github", "gitlab"), "api_base": api_base});
        let project = project.file("orchestra.yaml", config.to_string()).in_git();
        let origin = format!("{address}/{}.git", kind.project());
        project.sh(&format!(
            "git init -q --bare -b main ~/remote.git && git remote add origin {origin} &&
            git config --global url.$HOME/remote.git.insteadOf {origin} && git push -q origin main"
        ));
        let (bare, (pulls, faults, methods)) = (project.path("../remote.git"), Default::default());
        let state =
            Arc::new(Mutex::new(ForgeState { kind, address, bare, pulls, faults, methods }));
        let router = Router::new().fallback(handle).with_state(state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let router = router.clone();
                std::thread::spawn(move || serve_connection(stream, router));
            }
        });
        (project, Self(state))
    }

    /// Injects one fault into each of the next requests to open a pull request.
    pub fn suffers(&self, faults: &[Fault]) {
        self.0.lock().unwrap().faults = faults.iter().copied().collect();
    }

    pub fn pulls(&self) -> Vec<Pull> {
        self.0.lock().unwrap().pulls.clone()
    }

    #[track_caller]
    pub fn only_pull(&self) -> Pull {
        let [pull] = self.pulls().try_into().expect("one pull request");
        pull
    }

    /// Changes the pull requests directly, as a person would in a browser.
    pub fn edit(&self, change: impl FnOnce(&mut Vec<Pull>)) {
        change(&mut self.0.lock().unwrap().pulls);
    }

    /// How many requests have come with this method.
    pub fn count(&self, method: &str) -> usize {
        self.0.lock().unwrap().methods.iter().filter(|it| *it == method).count()
    }
}
