//! Loads a test file. Every mistake in it is reported before any case runs.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::expect::Expect;
use crate::config::{BadInput, Config, files, yaml};
use crate::lang::{gate, values};
use crate::model::{Finding, Pipeline, SourceFile, Span, text, value_text};
use crate::runtime::{Engine, Options, sandbox_setup};
use crate::testing::script::{Script, as_written};

pub(crate) const ENDING: &str = ".test.yaml";
const RULE: &str = "test";
const MAX_BYTES: u64 = 64 * 1024 * 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// A test file as written. The first five fields are defaults that each case may add to.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TestFile {
    inputs: BTreeMap<String, InputValue>,
    files: BTreeMap<String, String>,
    setup: Option<String>,
    nodes: Script,
    options: CaseOptions,
    pipeline: String,
    cases: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Case {
    pub name: String,
    pub after: Option<String>,
    pub inputs: BTreeMap<String, InputValue>,
    pub files: BTreeMap<String, String>,
    pub setup: Option<String>,
    pub nodes: Script,
    answers: Vec<String>,
    pub options: CaseOptions,
    pub expect: Expect,
    /// The case's own `NODE[ITEM]` entries, without those of the whole file.
    #[serde(skip)]
    pub own_items: Vec<(String, String)>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CaseOptions {
    workspace: Option<String>,
    base: Option<String>,
    on_failure: Option<String>,
    max_visits: Option<u32>,
    auto_approve: Option<bool>,
    config: Option<PathBuf>,
    timeout: Option<Value>,
    pub network: Option<bool>,
    pub check_files: Option<bool>,
}

/// An input's value: text, or a list or a map that is passed as JSON.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct InputValue(String);

impl TryFrom<Value> for InputValue {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        as_written(&value).map(Self)
    }
}

impl CaseOptions {
    fn or(self, other: Self) -> Self {
        Self {
            workspace: self.workspace.or(other.workspace),
            base: self.base.or(other.base),
            on_failure: self.on_failure.or(other.on_failure),
            max_visits: self.max_visits.or(other.max_visits),
            auto_approve: self.auto_approve.or(other.auto_approve),
            config: self.config.or(other.config),
            timeout: self.timeout.or(other.timeout),
            network: self.network.or(other.network),
            check_files: self.check_files.or(other.check_files),
        }
    }
}

/// One test file, checked against its pipeline.
pub(crate) struct Suite {
    pub(super) source: SourceFile,
    /// The pipeline's file, or a built-in one's name.
    pub(super) target: PathBuf,
    pub(super) pipeline: Pipeline,
    /// The name and the text of the pipeline and of each child, by file.
    pub(super) sources: BTreeMap<String, SourceFile>,
    /// The names under `workspace.repos`.
    pub(super) repos: Vec<String>,
    pub(super) config: Config,
    pub(super) cases: Vec<Case>,
}

/// A mistake in a test file: the word to point at, the message, and the suggested fix.
pub(super) struct TestFileError {
    pub word: String,
    pub message: String,
    pub fix: Option<String>,
}

impl TestFileError {
    pub fn new(word: &str, message: String, fix: Option<String>) -> Self {
        Self { word: word.to_owned(), message, fix }
    }
}

impl Suite {
    pub fn load(engine: &Engine, path: &Path) -> Result<Self, BadInput> {
        let source = files::read(path, MAX_BYTES)?;
        let TestFile { inputs, files, setup, nodes, options, pipeline, mut cases } =
            yaml::parse(&source, RULE)?;
        if pipeline.is_empty() || cases.is_empty() {
            return Err(BadInput::new(
                format!("{} needs a `pipeline` and some `cases`", source.name),
                "docs/testing.md shows the format",
            ));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let is_built_in = !folder.join(&pipeline).is_file() && !pipeline.contains(['.', '/']);
        if !is_built_in && !folder.join(&pipeline).is_file() {
            let message =
                format!("{}: there is no pipeline file `{pipeline}` beside it", source.name);
            return Err(BadInput::new(
                message,
                "give `pipeline` a path from the test's folder, or a built-in pipeline's name",
            ));
        }
        let target = if is_built_in { pipeline.into() } else { folder.join(pipeline) };
        for case in &mut cases {
            case.inputs =
                inputs.clone().into_iter().chain(std::mem::take(&mut case.inputs)).collect();
            case.own_items =
                case.nodes.items().map(|(node, item)| (node.to_owned(), item.to_owned())).collect();
            case.nodes = std::mem::take(&mut case.nodes).laid_over(&nodes);
            case.options = std::mem::take(&mut case.options).or(options.clone());
            case.options.config = case.options.config.as_ref().map(|it| folder.join(it));
            // A case that comes `after` another inherits the files and the setup through that case.
            if case.after.is_none() {
                case.files =
                    files.clone().into_iter().chain(std::mem::take(&mut case.files)).collect();
                case.setup = setup
                    .iter()
                    .cloned()
                    .chain(case.setup.take())
                    .reduce(|a, b| format!("{a}\n{b}"));
            }
        }
        let found = engine.compile(&target, options.config.map(|it| folder.join(it)).as_deref())?;
        engine.require_trust_to_test(&found)?;
        let (repos, sources) = (found.repos().cloned().collect(), found.sources());
        let pipeline =
            found.compiled.pipeline.ok_or(BadInput::Diagnostics(found.compiled.diagnostics))?;
        let config = found.loaded.config;
        sandbox_setup::check_for_tests(&config)?;
        let suite = Self { source, target, pipeline, sources, repos, config, cases };
        for (index, case) in suite.cases.iter().enumerate() {
            let names = suite.source.text.match_indices(&case.name).map(|it| it.0);
            let from = names
                .into_iter()
                .find(|&index| {
                    suite.source.text[..index].trim_end_matches([' ', '"', '\'']).ends_with("name:")
                })
                .unwrap_or(0);
            case.nodes.check((&suite.source, from), &suite.pipeline)?;
            suite.check(index, case).map_err(|TestFileError { word, message, fix }| {
                let finding =
                    Finding { fix: fix.clone(), ..Finding::error(RULE, Span::default(), &message) };
                let placed = Some(word)
                    .filter(|it| !it.is_empty())
                    .and_then(|word| yaml::blame_after(&suite.source, from, &word, finding));
                placed.unwrap_or(BadInput::Plain {
                    message: format!("{}: {message}", suite.source.name),
                    fix,
                })
            })?;
        }
        Ok(suite)
    }

    fn check(&self, index: usize, case: &Case) -> Result<(), TestFileError> {
        let earlier = || self.cases[..index].iter().map(|it| it.name.as_str());
        if case.name.trim().is_empty() || earlier().any(|it| it == case.name) {
            return Err(TestFileError::new(
                &case.name,
                format!("case {} needs a `name` of its own", index + 1),
                None,
            ));
        } else if let Some(after) =
            case.after.as_ref().filter(|after| earlier().all(|it| it != *after))
        {
            return Err(TestFileError::new(
                after,
                format!("no earlier case is named `{after}`"),
                text::did_you_mean(after, earlier()),
            ));
        }
        let is_inside = |file: &&String| {
            Path::new(file)
                .components()
                .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        };
        if let Some(file) =
            case.files.keys().chain(case.expect.paths()).find(|file| !is_inside(file))
        {
            return Err(TestFileError::new(
                file,
                format!("`{file}` is not inside the test's repository"),
                Some("give a relative path, with no `..`".to_owned()),
            ));
        }
        case.run_options()
            .and_then(|_| case.timeout())
            .and_then(|_| case.expect.check(&self.pipeline))
    }

    /// The indices of the cases that come `after` this one; for `None`, of those that come after no
    /// case.
    pub(super) fn followers(&self, of: Option<usize>) -> impl Iterator<Item = usize> {
        let name = of.map(|index| &self.cases[index].name);
        (0..self.cases.len()).filter(move |&index| self.cases[index].after.as_ref() == name)
    }

    /// Whether this case is wanted, or a wanted case comes after it.
    pub(super) fn is_needed(&self, index: usize, wanted: &dyn Fn(&str) -> bool) -> bool {
        wanted(&self.cases[index].name)
            || self.followers(Some(index)).any(|next| self.is_needed(next, wanted))
    }
}

fn read<T>(
    name: &str,
    value: Option<&str>,
    parse: fn(&str) -> values::Parsed<T>,
) -> Result<Option<T>, TestFileError> {
    value
        .map(parse)
        .transpose()
        .map_err(|expected| TestFileError::new(name, format!("`{name}` must be {expected}"), None))
}

impl Case {
    pub fn run_options(&self) -> Result<Options, TestFileError> {
        let answers = self.answers.iter().map(|it| {
            gate::given_answer(it).map_err(|why| TestFileError::new(it, why.to_owned(), None))
        });
        Ok(Options {
            inputs: self.inputs.iter().map(|(name, it)| (name.clone(), it.0.clone())).collect(),
            answers: answers.collect::<Result<_, TestFileError>>()?,
            worktree: read("workspace", self.options.workspace.as_deref(), values::workspace)?,
            continue_on_failure: read(
                "on_failure",
                self.options.on_failure.as_deref(),
                values::on_failure,
            )?,
            base: self.options.base.clone(),
            max_visits: self.options.max_visits,
            auto_approve: self.options.auto_approve.unwrap_or(false),
            config: self.options.config.clone(),
            ..Options::default()
        })
    }

    /// The case's limit in real time, not on the virtual clock.
    pub fn timeout(&self) -> Result<Duration, TestFileError> {
        Ok(read(
            "timeout",
            self.options.timeout.as_ref().map(value_text).as_deref(),
            values::duration,
        )?
        .unwrap_or(DEFAULT_TIMEOUT))
    }
}
