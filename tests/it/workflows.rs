//! The built-in workflows as a new user meets them: listed, run by name, and copied out. What each
//! does is tested beside it, in `pipelines/`.

use serde_json::{Value, json};

use crate::support::fake_cli::ADAPTED;
use crate::support::provider::{Api, KEY, Provider};
use crate::support::{Project, files_under, repository};

/// Each with one of its inputs, as the list shows it.
const WORKFLOWS: [(&str, &str); 6] = [
    ("app", " goal=..."),
    ("audited", "[id=...]"),
    ("feature", " goal=... [tries=3]"),
    ("review", "[pr=...]"),
    ("tdd", "[plan=PLAN.md]"),
    ("writer-critic", " task=..."),
];

/// What the models of `feature` say, in order, to a goal of one task.
fn replies() -> [(&'static str, Value); 7] {
    let task = json!({"id": "greet", "commit": "feat: greet", "description": "Write hello.txt.", "acceptance": ["It exists."], "depends_on": []});
    [
        (
            "propose",
            json!({"goal": "Greet the world.", "acceptance": ["It says hello."], "out_of_scope": []}),
        ),
        ("criticise", json!({"objections": []})),
        ("judge", json!({"reason": "It is clear.", "accepted": true})),
        ("plan", json!({"approach": "One file.", "tasks": [task]})),
        ("code", json!({"outcome": "success"})),
        ("review", json!({"outcome": "success"})),
        ("describe", json!({"title": "Greet", "body": "It greets."})),
    ]
}

/// A repository whose tests need `hello.txt`, and a key. The user's own settings, outside it, do
/// nothing but send that key to the stand-in.
fn with_only_a_key(provider: &Provider) -> Project {
    let settings =
        json!({"providers": {"anthropic": {"settings": {"api_base": provider.address}}}});
    Project::empty()
        .file("check", "grep -x hello hello.txt")
        .file("../home/orchestra.yaml", settings.to_string())
        .env("ANTHROPIC_API_KEY", KEY)
        .in_git()
}

const RUN: &str = "orchestra run feature goal='Say hello' test='sh check'";

#[test]
fn run_alone_lists_them_with_their_inputs() {
    let ran = Project::empty().orchestra("run");
    ran.exits(0).says("orchestra run NAME").says("orchestra init --from NAME");
    let lines: Vec<_> = ran.stdout.lines().collect();
    for (name, input) in WORKFLOWS {
        let entry = lines.windows(2).find(|it| it[0].starts_with(&format!("{name} "))).expect(name);
        assert!(entry[0].ends_with('.') && entry[1].contains(input), "{entry:?}");
    }
    assert!(!ran.stdout.contains(".dot") && !ran.stdout.contains("common/"), "{}", ran.stdout);
}

#[test]
fn each_is_valid_by_name_even_beside_a_folder_of_that_name() {
    let project = Project::empty();
    for (name, _) in WORKFLOWS {
        let validate = || project.orchestra(&format!("validate --strict {name}"));
        validate().exits(0).prints(&format!("{name}: valid"));
        project.write(&format!("{name}/mine.txt"), "");
        validate().exits(0).prints(&format!("{name}: valid"));
    }
}

#[test]
fn init_from_copies_each_out_whole() {
    for (name, _) in WORKFLOWS {
        let project = Project::empty();
        project.orchestra(&format!("init --from {name}")).exits(0).says(&format!("run {name}.dot"));
        project.orchestra(&format!("validate --strict {name}.dot")).exits(0);
        // A file that was left out would still validate, from the built-in copy.
        for (root, folder) in [("pipelines", name.to_owned()), ("prompts", format!("tasks/{name}"))]
        {
            let root = repository().join(root);
            for file in files_under(&root.join(folder)).iter().filter(|it| it.is_file()) {
                let copy = project.path(file.strip_prefix(&root).unwrap().to_str().unwrap());
                assert!(copy.is_file(), "{} was not copied", file.display());
            }
        }
    }
}

#[test]
fn a_copy_reads_its_own_children_and_tasks() {
    for (name, _) in WORKFLOWS {
        let project = Project::empty();
        let ran = project.orchestra(&format!("init --from {name} --json"));
        let files = || ran.json["written"].as_array().unwrap().iter().filter_map(Value::as_str);
        let task = files().find(|it| it.starts_with("tasks/")).expect(name);
        for file in files().filter(|it| it.ends_with(".dot")).chain([task]) {
            let original = project.read(file);
            project.write(file, "[ broken");
            project.orchestra(&format!("validate {name}.dot")).exits(2).says(file);
            project.write(file, original);
        }
    }
}

#[test]
fn edits_to_a_copy_reach_the_model_and_the_commands() {
    let api = Api::Anthropic;
    let provider = Provider::answering(replies().map(|(_, it)| api.says(&it.to_string())));
    let project = with_only_a_key(&provider);
    project.orchestra("init flows --from feature").exits(0);
    project.sh("cd flows; echo '  Answer in Latin.' >> tasks/feature/propose.yaml
        echo '  Be brief.' >> roles/proposer.yaml; sed -i.bak \"s/tests=''/tests='sh check'/\" common/detect.sh");
    let ran = project.orchestra("run flows/feature.dot goal=Greet --json");
    assert_eq!(ran.exits(3).json["context"]["checks"]["test"], "sh check", "{}", ran.stdout);
    let request = &provider.requests()[0];
    assert!(request.holds("Answer in Latin.") && request.holds("Be brief."), "{}", request.body);
}

#[test]
fn feature_runs_by_name_with_only_a_key() {
    let api = Api::Anthropic;
    let mut answers = replies().map(|(_, it)| api.says(&it.to_string())).to_vec();
    answers.insert(4, api.runs("echo hello > hello.txt"));
    let provider = Provider::answering(answers);
    let project = with_only_a_key(&provider);

    project.bash(RUN).exits(3).says("Greet the world.").says("orchestra answer");
    let requests = provider.requests();
    assert_eq!(requests.len(), 3);
    assert!(requests.iter().all(|it| it.headers["x-api-key"] == KEY && it.holds("Say hello")));

    project.orchestra("answer last accept").exits(3).says("feat: greet");
    let ran = project.orchestra("answer last approve --json");
    ran.succeeds().prints("no remote").prints("It greets.");
    assert_eq!(project.committed(&ran, "hello.txt"), "hello");
    assert_eq!(project.sh("git status --porcelain; ls"), "check");
    assert_eq!(provider.paired_requests().len(), 8);
}

#[test]
fn feature_calls_no_model_without_a_test_command() {
    let provider = Provider::answering([Api::Anthropic.says("Unasked.")]);
    let project = with_only_a_key(&provider);
    project.orchestra("run feature goal=Greet").exits(2).prints("test=");
    assert!(provider.requests().is_empty());
}

#[test]
fn one_setting_moves_the_coding_of_feature_to_a_cli_agent() {
    for cli in ADAPTED {
        let mut answers: Vec<_> = replies().map(|(_, it)| it.to_string()).into();
        answers.splice(4..5, [answers[5].clone(), "Mind the spelling.".into()]);
        let provider = Provider::answering(
            answers.iter().map(|it| Api::Anthropic.says(it)).collect::<Vec<_>>(),
        );
        let writes = |word, nth| format!("echo {word} > hello.txt\n{}", cli.answers("Done.", nth));
        let project =
            with_only_a_key(&provider).faking(cli, &[writes("helo", 1), writes("hello", 2)]);
        // Installed under its usual name, it needs no entry in `cli_agents`.
        project.sh(&format!("rm p.dot; ln -s agent ../fake/{}", cli.name()));
        project
            .write("orchestra.yaml", format!("agents:\n  coder: {{cli_agent: {}}}\n", cli.name()));

        let ran = project.trust().bash(&format!("PATH=~/fake:$PATH {RUN} --auto-approve --json"));
        ran.succeeds();
        assert_eq!(
            project.sh(&format!("git log --format=%s {}", ran.branch())),
            "feat: greet\nStart"
        );
        assert_eq!(project.committed(&ran, "hello.txt"), "hello");
        let [task, advice] = project.inputs().try_into().unwrap();
        assert!(task.contains("Write hello.txt.") && task.contains("sh check"), "{task}");
        assert!(advice.contains("Mind the spelling.") && project.arguments(1).contains("s1"));
        assert_eq!(provider.requests().len(), 8, "{cli:?}");
    }
}

#[test]
fn a_built_in_pipeline_keeps_its_own_scripts_whatever_files_the_project_has() {
    let project =
        Project::empty().file("orchestra.yaml", "{}").file("common/checks.dot", "no graph");
    project.orchestra("validate --strict feature").exits(0);
}

#[test]
fn a_copy_in_a_subfolder_does_not_hide_the_projects_configuration() {
    let project = Project::empty().file("orchestra.yaml", "{}");
    project.orchestra("init flows --from tdd").exits(0).prints("tdd-debugging.test.yaml");
    assert!(!project.path("flows/orchestra.yaml").exists());
}

#[test]
fn a_simulation_of_each_ends_well_and_prints_no_template() {
    for name in ["feature", "tdd", "audited", "app", "review", "writer-critic"] {
        let ran = Project::empty().orchestra(&format!("run {name} --simulate --auto-approve"));
        assert!(!ran.exits(0).stdout.contains("{{"), "{name}: {}", ran.stdout);
    }
}
