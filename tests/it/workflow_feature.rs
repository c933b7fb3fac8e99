//! What a case in `pipelines/feature*.test.yaml` cannot show: a person's edits between two processes.

use serde_json::json;

use crate::support::{Project, repository};

#[test]
fn what_a_person_fixes_and_commits_is_verified_and_becomes_the_tasks_commit() {
    let task = json!({"id": "add", "commit": "feat: add", "description": "Add.", "acceptance": ["It adds."], "depends_on": []});
    let nodes = json!({
        "propose": {"reply": {"goal": "Add.", "acceptance": ["It adds."], "out_of_scope": []}},
        "criticise": {"reply": {"objections": []}},
        "judge": {"reply": {"reason": "It is clear.", "accepted": true}},
        "plan": {"reply": {"approach": "One file.", "tasks": [task]}},
        "code": {"calls": [{"tool": "write-file", "path": "sum", "content": "2"}], "reply": "Done."},
        "review": {"reply": {"outcome": "success"}},
        "advise": "Count again.",
        "describe": {"reply": {"title": "Add", "body": "It adds."}},
    });
    let project = Project::empty().file("s.yaml", json!({"nodes": nodes}).to_string()).in_git();
    let paused = project.bash(&format!(
        "orchestra run '{}' goal=Add test='grep 3 sum' --script s.yaml --answer accept=A --answer approve=A --json",
        repository().join("pipelines/feature.dot").display()
    ));
    paused.exits(3).says("failed 3 times");

    project.sh(&format!(
        "cd '{}' && echo 3 > sum && git add . && git -c user.name=Ada -c user.email=ada@localhost commit -qm Mend",
        paused.worktree().display()
    ));
    project.orchestra("answer last V").exits(0).prints(paused.branch()).prints("It adds.");
    assert_eq!(project.sh(&format!("git log --format=%s main..{}", paused.branch())), "feat: add");
    assert_eq!(project.committed(&paused, "sum"), "3");
}
