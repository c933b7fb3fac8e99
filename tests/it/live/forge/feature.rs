//! The `feature` workflow on a Python project, from a goal to a pull request. Only the models are scripted.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Gitea;
use crate::support::{Project, Ran, Running, wait_until};

const MEAN: &str = "feat(stats): add mean";
const VARIANCE: &str = "feat(stats): add variance";
const DEVIATION: &str = "feat(stats): add deviation";

/// Where `~/halts/PLACE` exists, the second task stops there once, to be killed.
const HALT: &str = r#"#!/bin/sh
[ -e variance.py ] && rm ~/halts/"$1" 2>/dev/null || exit 0
echo $$ > ~/halts/pid
exec sleep 60
"#;

fn write(path: &str, content: &str) -> Value {
    json!({"tool": "write-file", "path": path, "content": content})
}

fn function(name: &str, imports: &str, value: &str) -> Value {
    write(&format!("{name}.py"), &format!("{imports}def {name}(xs):\n    return {value}\n"))
}

fn test_of(name: &str, expected: u32) -> String {
    format!(
        "import unittest

from {name} import {name}


class Test(unittest.TestCase):
    def test_{name}(self):
        self.assertEqual({name}([2, 4, 4, 4, 5, 5, 7, 9]), {expected})
"
    )
}

/// The plan lists its tasks out of order, and the first try at `variance` is wrong.
fn script() -> Value {
    let task = |id: &str, commit: &str, after: &[&str]| json!({"id": id, "commit": commit, "description": format!("Write {id}.py."), "acceptance": ["Its test passes."], "depends_on": after});
    let test = |name, expected| write(&format!("test_{name}.py"), &test_of(name, expected));
    let coding = |calls: &[Value]| json!({"calls": calls, "reply": "Done."});
    let mean = function("mean", "from total import total\n\n\n", "total(xs) / len(xs)");
    let variance = |value| function("variance", "from mean import mean\n\n\n", value);
    let deviation =
        function("deviation", "from variance import variance\n\n\n", "variance(xs) ** 0.5");
    let halt = json!({"tool": "shell", "command": "~/halt code"});
    json!({"nodes": {
        "propose": {"reply": {"goal": "Add three statistics.", "acceptance": ["Each is tested."], "out_of_scope": []}},
        "criticise": {"reply": {"objections": []}},
        "judge": {"reply": {"reason": "It is clear.", "accepted": true}},
        "accept": {"answer": "A"},
        "plan": {"reply": {"approach": "Each builds on the last.", "tasks": [
            task("deviation", DEVIATION, &["variance"]), task("mean", MEAN, &[]), task("variance", VARIANCE, &["mean"]),
        ]}},
        "approve": {"answer": "A"},
        "code[mean]": coding(&[mean, test("mean", 5)]),
        "code[variance]": [
            coding(&[variance("mean([x - mean(xs) for x in xs])"), halt, test("variance", 4)]),
            coding(&[variance("mean([(x - mean(xs)) ** 2 for x in xs])")]),
        ],
        "code[deviation]": coding(&[deviation, test("deviation", 2)]),
        "review": {"reply": {"outcome": "success"}},
        "advise": "Square the differences.",
        "describe": {"reply": {"title": "Add statistics", "body": "Mean, variance and deviation."}},
    }})
}

fn hosted() -> (Project, Gitea) {
    let project = Project::empty()
        .file("total.py", "def total(xs):\n    return sum(xs)\n")
        .file("test_total.py", test_of("total", 40))
        .file("../script.yaml", script().to_string())
        .file("../halt", HALT)
        .file("../post-commit", "#!/bin/sh\nexec ~/halt commit\n");
    let (project, gitea) = Gitea::hosting(project, json!({"sandbox": {"writable": ["~/halts"]}}));
    project.sh("chmod +x ~/halt ~/post-commit && mv ~/post-commit .git/hooks");
    (project, gitea)
}

fn start(project: &Project) -> Running {
    let mut orchestra = project.program(env!("CARGO_BIN_EXE_orchestra"));
    orchestra.args(["run", "feature", "goal=Add statistics", "security=~/halt checks"]);
    project.keep(orchestra.args(["--script", "../script.yaml", "--json"]))
}

/// Checks the one pull request, and returns its text and its commits with their patches.
#[track_caller]
fn delivered(project: &Project, gitea: &Gitea, ran: &Ran) -> String {
    ran.succeeds();
    let [pull] = gitea.pulls().try_into().unwrap();
    assert_eq!(ran.json["result"], pull["html_url"]);
    assert!(pull["title"] == "Add statistics" && pull["base"]["ref"] == "main", "{pull:#}");
    assert_eq!(pull["head"]["ref"], ran.branch());
    assert_eq!(gitea.subjects(ran.branch()), [DEVIATION, VARIANCE, MEAN, "Start"]);
    assert_eq!(gitea.subjects("main"), ["Start"]);
    assert_eq!(project.sh("git status --porcelain; git branch --show-current"), "main");

    let commits = format!("main..{}", pull["head"]["sha"].as_str().unwrap());
    assert_eq!(
        project.sh(&format!("git log --reverse --format= --name-only {commits} | xargs")),
        "mean.py test_mean.py test_variance.py variance.py deviation.py test_deviation.py"
    );
    let patches = project.sh(&format!("git log --format=%s --patch {commits}"));
    format!("{}\n{patches}", pull["body"].as_str().unwrap())
}

#[test]
#[ignore = "needs a real Gitea"]
fn a_goal_becomes_a_pull_request_with_one_commit_for_each_task() {
    let (project, gitea) = hosted();
    let ran = start(&project).finish();
    let delivered = delivered(&project, &gitea, &ran);
    assert!(delivered.starts_with("Mean, variance and deviation."), "{delivered}");
    assert!(delivered.contains("- test: `python3 -B -m "), "{delivered}");
    assert!(delivered.contains("** 2 for x"), "{delivered}");
    project.orchestra("show last tasks/advise --full").prints("AssertionError: 0.0 != 4");
}

#[test]
#[ignore = "needs a real Gitea"]
fn killed_halfway_and_resumed_it_ends_with_the_same_commits_and_one_pull_request() {
    let (project, gitea) = hosted();
    let whole = start(&project).finish();
    let expected = delivered(&project, &gitea, &whole);
    let calls = project.turns("agent_turn").len();

    for place in ["code", "checks", "commit"] {
        let (project, gitea) = hosted();
        project.write(&format!("../halts/{place}"), "");
        let running = start(&project);
        let halted = project.process_in("../halts/pid");
        running.end_with(Signal::KILL);
        project.orchestra("show last --json").has_status("interrupted");
        assert!(gitea.pulls().is_empty());

        let resumed = project.resume();
        assert_eq!(delivered(&project, &gitea, &resumed), expected, "{place}");
        assert_eq!(resumed.json["path"], whole.json["path"], "{place}");
        assert_eq!(project.turns("agent_turn").len(), calls, "{place}");
        wait_until("the halted command to end", || !halted.is_alive());
    }
}
