//! Compares a finished run with what its test case expects.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::file::TestFileError;
use super::scratch::Scratch;
use crate::lang::aliases;
use crate::model::{NodeId, Pipeline, RunStatus, text, value_text};
use crate::report::{Summary, Timeline};
use crate::runtime::Finished;
use crate::store::RunFolder;
use crate::testing::script::as_written;

/// The exit code of a run that was refused before its first step.
const REFUSED_EXIT_CODE: u8 = 2;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expect {
    status: Option<RunStatus>,
    exit_code: Option<u8>,
    /// Matched against `NODE: REASON`.
    failure: Option<TextCheck>,
    stdout: Option<TextCheck>,
    path: Option<Vec<String>>,
    visits: BTreeMap<String, usize>,
    context: BTreeMap<String, Value>,
    files: BTreeMap<String, TextCheck>,
    absent: Vec<String>,
    prompts: BTreeMap<String, TextCheck>,
    /// Commands to run in the run's folder once it has stopped, and what each must print.
    commands: BTreeMap<String, TextCheck>,
}

#[derive(Serialize)]
pub(crate) struct Mismatch {
    pub what: String,
    pub expected: String,
    pub actual: String,
}

/// What a case's run left to be checked.
pub(super) struct CaseRun<'a> {
    pub finished: &'a Finished,
    pub timeline: &'a Timeline,
    pub scratch: &'a Scratch,
}

/// A check of some text. Written as a string that the text contains, a list of such strings, or a
/// map of `contains`, `lacks` and `equals`.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct TextCheck(Vec<(Relation, String)>);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Relation {
    Contains,
    Lacks,
    Equals,
}

impl TryFrom<Value> for TextCheck {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let entries = match value {
            Value::Object(fields) => fields.into_iter().collect(),
            other => vec![("contains".to_owned(), other)],
        };
        let mut tests = Vec::new();
        for (name, value) in entries {
            let relation = serde_json::from_value(name.as_str().into());
            let relation = relation.map_err(|_| {
                format!("expected text, or `contains`, `lacks` or `equals`, not `{name}`")
            })?;
            let values = if let Value::Array(all) = value { all } else { vec![value] };
            for value in &values {
                tests.push((relation, as_written(value)?));
            }
        }
        if tests.is_empty() {
            Err("expected some text to look for".to_owned())
        } else {
            Ok(Self(tests))
        }
    }
}

impl TextCheck {
    /// `actual` is an error, with the reason, if the text does not exist.
    fn compare(&self, what: &str, actual: Result<&str, &str>) -> Vec<Mismatch> {
        let unmet = self.0.iter().filter_map(|(relation, wanted)| {
            let (holds, verb) = match relation {
                // Every text contains the empty string, so an empty expectation means empty text.
                Relation::Contains if wanted.trim().is_empty() => {
                    (actual.is_ok_and(|it| it.trim().is_empty()), "exactly")
                }
                Relation::Contains => (
                    actual.is_ok_and(|it| {
                        it.contains(wanted) || it.trim_end().ends_with(wanted.trim_end())
                    }),
                    "to contain",
                ),
                Relation::Lacks => (actual.is_ok_and(|it| !it.contains(wanted)), "not to contain"),
                Relation::Equals => (
                    actual
                        .is_ok_and(|it| it.trim_end_matches('\n') == wanted.trim_end_matches('\n')),
                    "exactly",
                ),
            };
            let actual = actual.map_or_else(
                |why| format!("({why})"),
                |it| text::head_and_tail(it, 4000).into_owned(),
            );
            (!holds).then(|| Mismatch {
                what: what.to_owned(),
                expected: format!("{verb}: {wanted}"),
                actual,
            })
        });
        unmet.collect()
    }
}

/// Whether `name` refers to the node `full`. A child pipeline's node may be named by its id alone,
/// unless the top-level pipeline has a node of that name.
fn is_named(full: &NodeId, name: &str, has_its_own: bool) -> bool {
    full.as_str() == name
        || (!has_its_own && full.as_str().strip_suffix(name).is_some_and(|it| it.ends_with('/')))
}

impl Expect {
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.files.keys().chain(&self.absent)
    }

    /// Rejects unknown node names. A misspelt node has no visits, so a test for none would always
    /// pass.
    pub fn check(&self, pipeline: &Pipeline) -> Result<(), TestFileError> {
        let mut names =
            self.visits.keys().chain(self.prompts.keys()).chain(self.path.iter().flatten());
        match names.find(|name| pipeline.named(name).is_empty()) {
            Some(name) => Err(TestFileError::new(
                name,
                format!("the pipeline has no node `{name}`"),
                text::did_you_mean(name, pipeline.ids()),
            )),
            None => Ok(()),
        }
    }

    pub fn names_a_failure(&self) -> bool {
        self.failure.is_some()
    }

    /// Checks that the case expected its run to be refused before the first step.
    pub fn check_refusal(&self, why: &str) -> Result<(), String> {
        let Self {
            status, stdout, path, visits, context, files, absent, prompts, commands, ..
        } = self;
        let expects_a_run = status.is_some()
            || stdout.is_some()
            || path.is_some()
            || visits.len()
                + context.len()
                + files.len()
                + absent.len()
                + prompts.len()
                + commands.len()
                > 0;
        let is_expected = !expects_a_run
            && self.exit_code == Some(REFUSED_EXIT_CODE)
            && self.failure.as_ref().is_none_or(|it| it.compare("", Ok(why)).is_empty());
        if is_expected { Ok(()) } else { Err(format!("the run did not start: {why}")) }
    }

    pub async fn compare(&self, case_run: &CaseRun<'_>) -> Vec<Mismatch> {
        let mut all = self.compare_run(case_run);
        let folder = case_run.finished.state.setup.step_workdir();
        for (name, wanted) in &self.files {
            let content = std::fs::read(folder.join(name))
                .map(|it| String::from_utf8_lossy(&it).into_owned());
            all.extend(wanted.compare(
                &format!("files: {name}"),
                content.as_deref().map_err(|_| "no such file"),
            ));
        }
        for name in self.absent.iter().filter(|name| folder.join(name).symlink_metadata().is_ok()) {
            all.push(Mismatch {
                what: format!("absent: {name}"),
                expected: "no such file".to_owned(),
                actual: "it exists".to_owned(),
            });
        }
        for (name, wanted) in &self.prompts {
            all.extend(wanted.compare(
                &format!("prompts: {name}"),
                latest_prompt(case_run, name).as_deref().ok_or("it had no prompt"),
            ));
        }
        for (command, wanted) in &self.commands {
            let printed = case_run.scratch.confined_shell(command, &folder).await;
            all.extend(wanted.compare(
                &format!("commands: {command}"),
                printed.as_deref().map_err(String::as_str),
            ));
        }
        all
    }

    fn compare_run(&self, case_run: &CaseRun) -> Vec<Mismatch> {
        let (state, mut all) = (&case_run.finished.state, Vec::new());
        let summary = Summary::of(state);
        let mut same = |what: &str, expected: Option<String>, actual: String| {
            all.extend(expected.filter(|it| *it != actual).map(|expected| Mismatch {
                what: what.to_owned(),
                expected,
                actual,
            }));
        };
        let is_silent = self.exit_code.is_none() && self.failure.is_none();
        let status = self.status.or(is_silent.then_some(RunStatus::Succeeded));
        same("status", status.map(|it| it.to_string()), summary.status.to_string());
        same(
            "exit_code",
            self.exit_code.map(|it| it.to_string()),
            summary.exit_code.unwrap_or(1).to_string(),
        );
        same(
            "path",
            self.path.as_ref().map(|it| it.join(" ")),
            state.path().map(NodeId::as_str).collect::<Vec<_>>().join(" "),
        );
        for (name, count) in &self.visits {
            let has_its_own = state.path().any(|it| it.as_str() == name);
            same(
                &format!("visits: {name}"),
                Some(count.to_string()),
                state.path().filter(|it| is_named(it, name, has_its_own)).count().to_string(),
            );
        }
        for (key, wanted) in &self.context {
            let (what, found) = (
                format!("context: {key}"),
                state.scope_data().context.get(&aliases::context_key(key)),
            );
            let [expected, actual] =
                [Some(wanted).filter(|it| !it.is_null()), found.filter(|it| !it.is_null())]
                    .map(|it| it.map(value_text));
            // A map is a text check, such as `{contains: x}`, unless the value is that very map.
            let is_a_check = wanted.is_object() && found != Some(wanted);
            let check = if is_a_check { TextCheck::try_from(wanted.clone()).ok() } else { None };
            match check {
                Some(text) => all.extend(text.compare(&what, actual.as_deref().ok_or("not set"))),
                None if expected == actual
                    || found == Some(wanted)
                    || wanted
                        .as_f64()
                        .is_some_and(|it| found.and_then(Value::as_f64) == Some(it)) => {}
                None => {
                    let [expected, actual] =
                        [expected, actual].map(|it| it.map_or("(not set)".to_owned(), Into::into));
                    all.push(Mismatch { what, expected, actual });
                }
            }
        }
        let failure = summary.failure.as_ref().map(|it| format!("{}: {}", it.node, it.reason));
        all.extend(
            self.failure
                .iter()
                .flat_map(|it| it.compare("failure", failure.as_deref().ok_or("it did not fail"))),
        );
        let result = match state.result() {
            Some(result) if summary.pause.is_none() => value_text(result),
            _ => "".into(),
        };
        all.extend(self.stdout.iter().flat_map(|it| it.compare("stdout", Ok(&result))));
        all
    }
}

/// The node's latest prompt, after its system prompt. For a human gate, what it showed and asked.
fn latest_prompt(CaseRun { finished, timeline, .. }: &CaseRun, name: &str) -> Option<String> {
    let has_its_own = timeline.steps.iter().any(|it| it.step.name().as_str() == name);
    let mut steps = timeline.steps.iter().filter(|it| is_named(&it.step.name(), name, has_its_own));
    let latest = steps.next_back()?;
    // A step whose model gave an error has no turn, but has written its prompt.
    let written = || {
        let stage =
            RunFolder::new(finished.folder.clone(), Default::default()).stage(&latest.step.name());
        std::fs::read_to_string(stage.path.join("prompt.md")).ok()
    };
    latest
        .prompts()
        .map(|it| it.join("\n\n").trim_start().to_owned())
        .or(latest
            .shown
            .as_ref()
            .zip(latest.question.as_ref())
            .map(|(shown, text)| format!("{shown}\n\n{text}")))
        .or_else(written)
}
