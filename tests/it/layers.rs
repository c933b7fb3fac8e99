//! Named agents, and the four layers of a prompt.

use serde_json::json;

use crate::support::provider::{Api, Provider};
use crate::support::{Project, files_under, repository};

fn layer(content: &str) -> String {
    format!("description: A test's\nversion: 2\ncontent: |\n  {content}\n")
}

#[test]
fn layers_make_the_system_prompt_and_the_task_starts_the_message() {
    let agents = json!({"mine": {"role": "r.yaml", "persona": "p", "personality": "deep/q.yaml", "task": "t"}});
    let dot = r#"inputs="who=Ada"; default_fidelity=truncate
        a [agent=mine, system_prompt="OWN {{ who }}", prompt=PROMPT]
        b [agent=mine, agent.persona=other, agent.personality=none, label="Not a prompt"]
        c [agent.personality="deep/q.yaml", prompt=PROMPT]
        start -> a -> b -> c -> exit"#;
    let project = Project::with(dot)
        .configured(json!({"agents": agents, "paths": ["shared"]}))
        .file("r.yaml", layer("ROLE {{ who }}"))
        .file("shared/personas/p.yml", layer("PERSONA"))
        .file("../home/prompts/other.yaml", layer("OTHER"))
        .file("deep/q.yaml", format!("\u{feff}{}", layer("PERSONALITY").replace('\n', "\r\n")))
        .file("tasks/t.yaml", layer("TASK for {{ who }}"));
    project.orchestra("validate --strict p.dot").exits(0);
    let ran = project.run_scripted(json!({"a": "x", "b": "x", "c": "x"}));
    assert_eq!(
        ran.succeeds().file("a/system.md"),
        "ROLE {{ who }}\n\nPERSONA\n\nPERSONALITY\n\nOWN Ada"
    );
    assert_eq!(ran.file("a/prompt.md"), "TASK for Ada\n\nPROMPT");
    assert_eq!(ran.file("b/system.md"), "ROLE {{ who }}\n\nOTHER\n");
    assert_eq!(
        (ran.file("b/prompt.md"), ran.file("c/system.md")),
        ("TASK for Ada\n".into(), "PERSONALITY\n".into())
    );
}

#[test]
fn a_resumed_run_keeps_the_layers_that_it_read() {
    let project = Project::agent("agent.role=r").file("r.yaml", layer("OLD"));
    project.run_scripted(json!({"a": [{"error": "auth"}, "x"]})).exits(1);
    project.write("r.yml", layer("NEW"));
    std::fs::remove_file(project.path("r.yaml")).unwrap();
    assert_eq!(project.resume().succeeds().file("a/system.md"), "OLD\n");
}

#[test]
fn an_agents_settings_rank_below_the_stylesheet_and_above_the_graph() {
    let provider = Provider::answering([Api::Chat.says("Fine.")]);
    let mut config = provider.config(Api::Chat);
    config["agents"] = json!({"reviewer": {"model": "smart"}, "coder": {"role": "r", "tools": []}});
    let dot = r##"llm_model=cheap; model_stylesheet="#b {llm_model: worker}"; node [prompt=Go]
        a [agent=reviewer]; b [agent=reviewer, tools="shell read-file"]; c [agent=coder]; start -> a -> b -> c -> exit"##;
    let ran = Project::with(dot).configured(config).file("r.yaml", layer("MINE")).run();
    let requests = provider.requests();
    let sent: Vec<_> =
        requests.iter().map(|it| (it.body["model"].as_str().unwrap(), it.tools().len())).collect();
    assert_eq!(sent, [("big", 4), ("mid", 2), ("small", 0)]);
    // Settings alone are laid over the built-in agent, and a layer makes a new one.
    assert!(
        requests[0].holds("You review changes") && ran.succeeds().file("c/system.md") == "MINE\n"
    );
}

#[test]
fn what_an_agent_names_must_exist() {
    let cases = [
        ("agent=reviewr", "unknown_agent", "did you mean `reviewer`?"),
        ("agent.role=nobody", "missing_file", "roles/nobody.yaml in "),
        ("agent.task=\"bad.yaml\"", "bad.yaml:1: unknown key `contnet`", "did you mean `content`?"),
        ("agent.task=\"empty.yaml\"", "missing_file", "has no `content`"),
        ("tools=\"read-file, shel\"", "unknown_tool", "did you mean `shell`?"),
        ("agent=careless", "unknown_tool", "there is no tool `rm`"),
    ];
    for (attributes, problem, help) in cases {
        let project = Project::agent(attributes)
            .file("bad.yaml", "contnet: x")
            .file("empty.yaml", "version: 1");
        let project = project.configured(json!({"agents": {"careless": {"tools": ["rm"]}}}));
        project.orchestra("validate p.dot").exits(2).says(problem).says(help).says("p.dot:3:");
        project.orchestra("run p.dot --simulate").exits(2);
    }
}

#[test]
fn every_built_in_agent_and_layer_renders_before_and_after_a_failure() {
    let kinds = [
        ("role", "roles"),
        ("persona", "personas"),
        ("personality", "personalities"),
        ("task", "tasks"),
    ];
    let layers = kinds.iter().flat_map(|(kind, folder)| {
        let folder = repository().join("prompts").join(folder);
        // A workflow's own tasks are in its folder, and its tests render them.
        let files = files_under(&folder).into_iter().filter(move |it| it.parent() == Some(&folder));
        files.map(move |path| format!("agent.{kind}={}", path.file_stem().unwrap().display()))
    });
    let agents = ["planner", "researcher", "coder", "debugger", "tester", "reviewer"]
        .map(|it| format!("agent={it}"));
    for attribute in layers.chain(agents) {
        let project = Project::with(&format!(
            r#"node [prompt=Go, {attribute}]; plan; a; t [shape=parallelogram, script="echo BROKEN; false"]
               start -> plan -> t; t -> a [condition="outcome=fail"]; a -> exit"#
        ));
        project.orchestra("validate --strict p.dot").exits(0);
        let ran = project.run_scripted(json!({"plan": "x", "a": "x"}));
        assert!(!ran.succeeds().file("a/prompt.md").contains("{%"), "{attribute}");
    }
}
