//! What a test file holds. All that can be wrong with it is found before any case runs.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::expect::Expect;
use crate::backend::{Script, as_written};
use crate::config::{BadInput, files, yaml};
use crate::engine::{Engine, Options};
use crate::lang::{gate, values};
use crate::model::{Finding, Pipeline, SourceFile, Span, text, value_text};

pub(crate) const ENDING: &str = ".test.yaml";
const RULE: &str = "test";
const MAX_BYTES: u64 = 64 * 1024 * 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// The first five are for every case, which may add to them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    inputs: BTreeMap<String, Input>,
    files: BTreeMap<String, String>,
    setup: Option<String>,
    nodes: Script,
    options: Settings,
    pipeline: String,
    cases: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Case {
    pub name: String,
    pub after: Option<String>,
    pub inputs: BTreeMap<String, Input>,
    pub files: BTreeMap<String, String>,
    pub setup: Option<String>,
    pub nodes: Script,
    answers: Vec<String>,
    pub options: Settings,
    pub expect: Expect,
    /// Its `NODE[ITEM]` entries, without those that are for every case.
    #[serde(skip)]
    pub own_items: Vec<(String, String)>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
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

/// Text, or a list or a map that stands for its JSON.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Input(String);

impl TryFrom<Value> for Input {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        as_written(&value).map(Self)
    }
}

impl Settings {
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

pub(crate) struct Suite {
    pub(super) source: SourceFile,
    /// The pipeline's file, or a built-in one's name.
    pub(super) target: PathBuf,
    pub(super) pipeline: Pipeline,
    /// The name and the text of the pipeline and of each child, by file.
    pub(super) sources: BTreeMap<String, SourceFile>,
    /// The names under `workspace.repos`.
    pub(super) repos: Vec<String>,
    pub(super) cases: Vec<Case>,
}

/// A word to point at, what is wrong, and the fix.
pub(super) type Complaint = (String, String, Option<String>);

impl Suite {
    pub fn load(engine: &Engine, path: &Path) -> Result<Self, BadInput> {
        let source = files::read(path, MAX_BYTES)?;
        let Written { inputs, files, setup, nodes, options, pipeline, mut cases } =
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
            // One that comes after another has had these already.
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
        let (repos, sources) = (found.repos().cloned().collect(), found.sources());
        let pipeline =
            found.compiled.pipeline.ok_or(BadInput::Diagnostics(found.compiled.diagnostics))?;
        let suite = Self { source, target, pipeline, sources, repos, cases };
        for (at, case) in suite.cases.iter().enumerate() {
            let names = suite.source.text.match_indices(&case.name).map(|it| it.0);
            let from = names
                .into_iter()
                .find(|&at| {
                    suite.source.text[..at].trim_end_matches([' ', '"', '\'']).ends_with("name:")
                })
                .unwrap_or(0);
            case.nodes.check((&suite.source, from), &suite.pipeline)?;
            suite.check(at, case).map_err(|(word, message, fix)| {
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

    fn check(&self, at: usize, case: &Case) -> Result<(), Complaint> {
        let earlier = || self.cases[..at].iter().map(|it| it.name.as_str());
        if case.name.trim().is_empty() || earlier().any(|it| it == case.name) {
            return Err((
                case.name.clone(),
                format!("case {} needs a `name` of its own", at + 1),
                None,
            ));
        } else if let Some(after) =
            case.after.as_ref().filter(|after| earlier().all(|it| it != *after))
        {
            return Err((
                after.clone(),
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
            return Err((
                file.clone(),
                format!("`{file}` is not inside the test's repository"),
                Some("give a relative path, with no `..`".to_owned()),
            ));
        }
        case.options_of_the_run()
            .and_then(|_| case.timeout())
            .and_then(|_| case.expect.check(&self.pipeline))
    }

    /// The places of the cases that start from this one's files, or from none.
    pub(super) fn followers(&self, of: Option<usize>) -> impl Iterator<Item = usize> {
        let name = of.map(|at| &self.cases[at].name);
        (0..self.cases.len()).filter(move |&at| self.cases[at].after.as_ref() == name)
    }

    pub(super) fn leads_to(&self, at: usize, wanted: &dyn Fn(&str) -> bool) -> bool {
        wanted(&self.cases[at].name)
            || self.followers(Some(at)).any(|next| self.leads_to(next, wanted))
    }
}

fn read<T>(
    name: &str,
    value: Option<&str>,
    parse: fn(&str) -> values::Parsed<T>,
) -> Result<Option<T>, Complaint> {
    value
        .map(parse)
        .transpose()
        .map_err(|expected| (name.to_owned(), format!("`{name}` must be {expected}"), None))
}

impl Case {
    pub fn options_of_the_run(&self) -> Result<Options, Complaint> {
        let answers = self
            .answers
            .iter()
            .map(|it| gate::given_answer(it).map_err(|why| (it.clone(), why.to_owned(), None)));
        Ok(Options {
            inputs: self.inputs.iter().map(|(name, it)| (name.clone(), it.0.clone())).collect(),
            answers: answers.collect::<Result<_, Complaint>>()?,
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

    /// In real time.
    pub fn timeout(&self) -> Result<Duration, Complaint> {
        Ok(read(
            "timeout",
            self.options.timeout.as_ref().map(value_text).as_deref(),
            values::duration,
        )?
        .unwrap_or(DEFAULT_TIMEOUT))
    }
}
