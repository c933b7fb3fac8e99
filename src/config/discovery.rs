//! Finds the files that a pipeline refers to, and records their contents.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{BadInput, Loaded, Risk, SensitiveSetting, files, yaml};
use crate::lang::{Catalog, MAX_SOURCE_BYTES, SourceLoader, Unreadable};
use crate::model::SourceFile;

static PIPELINES: Dir = include_dir!("$CARGO_MANIFEST_DIR/pipelines");
static PROMPTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/prompts");

fn built_in_file(name: &str) -> Option<SourceFile> {
    let within = |folder: &str| name.strip_prefix(folder).unwrap_or(name);
    let file = PIPELINES
        .get_file(within("pipelines/"))
        .or_else(|| PROMPTS.get_file(within("prompts/")))?;
    Some(SourceFile { name: format!("built-in {name}"), text: file.contents_utf8()?.to_owned() })
}

pub(crate) fn built_in_pipeline(name: &str) -> Option<SourceFile> {
    if !built_in_pipelines().any(|known| known == name) {
        return None;
    }
    built_in_file(&format!("{name}.dot"))
}

pub(crate) fn built_in_pipelines<'a>() -> impl Iterator<Item = &'a str> {
    PIPELINES.files().filter_map(|file| file.path().to_str()?.strip_suffix(".dot"))
}

/// The names and texts of a built-in pipeline's tests.
pub(crate) fn built_in_tests(name: &str) -> impl Iterator<Item = (String, String)> {
    let files =
        PIPELINES.files().filter_map(|file| Some((file.path().to_str()?, file.contents_utf8()?)));
    let belongs_to_pipeline = move |file: &str| {
        file.strip_prefix(name)
            .is_some_and(|rest| rest.starts_with(['.', '-']) && rest.ends_with(".yaml"))
    };
    files
        .filter(move |(file, _)| belongs_to_pipeline(file))
        .map(|(file, text)| (file.to_owned(), text.to_owned()))
}

/// The project's files that a pipeline would read in place of built-in prompts. If `read` is given,
/// only those that are among these files.
pub(crate) fn replaced_prompts(
    loaded: &Loaded,
    read: Option<&BTreeMap<String, String>>,
) -> Vec<SensitiveSetting> {
    let Some(project) = &loaded.project else { return Vec::new() };
    let folders: Vec<_> = loaded.folder.iter().chain(&project.layer.paths).collect();
    let mut replaced = BTreeMap::new();
    for (name, built_in_text) in prompt_names(&PROMPTS) {
        if read.is_none_or(|read| read.contains_key(&name))
            && let Some(path) = folders.iter().map(|it| it.join(&name)).find(|it| it.is_file())
            && let Ok(SourceFile { name: shown, text }) = files::read(&path, MAX_SOURCE_BYTES)
            && text != built_in_text
            && read.is_none_or(|read| read.get(&name) == Some(&text))
        {
            let setting =
                SensitiveSetting::standing_for(Risk::ReplacesPrompts, &name, &shown, &text);
            replaced.insert(name, setting);
        }
    }
    replaced.into_values().collect()
}

/// Each name under which a built-in prompt is searched for, with the prompt's text. The layer
/// `coder` may be `coder.yml`, `coder.yaml`, or either of them in `roles`.
fn prompt_names(folder: &'static Dir<'static>) -> Vec<(String, &'static str)> {
    let mut names: Vec<_> = folder.dirs().flat_map(prompt_names).collect();
    for file in folder.files() {
        let Ok(text) = std::str::from_utf8(file.contents()) else { continue };
        let path = file.path().to_string_lossy().into_owned();
        if let Some(stem) = path.strip_suffix(".yaml") {
            let short = stem.split_once('/').map_or(stem, |(_, rest)| rest);
            let others = [format!("{stem}.yml"), format!("{short}.yml"), format!("{short}.yaml")];
            names.extend(others.map(|name| (name, text)));
        }
        names.extend([(format!("prompts/{path}"), text), (path, text)]);
    }
    names
}

/// The files that a run read when it started. A resumed run sees only these.
pub(crate) struct RecordedFiles {
    pub files: BTreeMap<String, String>,
    pub catalog: Catalog,
}

impl SourceLoader for RecordedFiles {
    fn read(&mut self, name: &str) -> Result<String, Unreadable> {
        self.files.get(name).cloned().ok_or(Unreadable::Missing { searched: Vec::new() })
    }

    fn layer(&mut self, name: &str) -> Result<String, Unreadable> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Layer {
            content: Option<String>,
            #[serde(rename = "description")]
            _description: IgnoredAny,
            #[serde(rename = "version")]
            _version: IgnoredAny,
            #[serde(rename = "name")]
            _name: IgnoredAny,
        }
        let source = SourceFile { name: name.to_owned(), text: self.read(name)? };
        let content = yaml::parse::<Layer>(&source, "layer")?.content;
        let missing = || Unreadable::Broken(format!("the prompt layer {name} has no `content`"));
        content.filter(|content| !content.trim().is_empty()).ok_or_else(missing)
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }
}

impl From<BadInput> for Unreadable {
    fn from(bad: BadInput) -> Self {
        Self::Broken(match bad {
            BadInput::Plain { message, .. } => message,
            BadInput::Untrusted(request) => request.message(),
            BadInput::Diagnostics(all) => (all.iter())
                .map(|it| {
                    let fix = it.fix.as_ref().map(|fix| format!("; {fix}")).unwrap_or_default();
                    format!("{}:{}: {}{fix}", it.file, it.line, it.message)
                })
                .collect(),
        })
    }
}

pub(crate) struct Discovery {
    folders: Vec<PathBuf>,
    /// Whether the pipeline is a built-in one.
    is_built_in: bool,
    pub recorded: RecordedFiles,
}

impl Discovery {
    /// Searches the pipeline's folder, the folder of `orchestra.yaml`, its `paths`, and then
    /// `ORCHESTRA_HOME`.
    pub fn new(
        pipeline_folder: Option<&Path>,
        loaded: &Loaded,
        home: &Path,
        catalog: Catalog,
    ) -> Self {
        let mut folders: Vec<PathBuf> = Vec::new();
        let paths = loaded.config.paths.iter().map(PathBuf::as_path);
        let project_folders =
            pipeline_folder.into_iter().chain(loaded.folder.as_deref()).chain(paths);
        for folder in project_folders.chain([home, &home.join("prompts")]) {
            if folders.iter().all(|known| known != folder) {
                folders.push(folder.to_owned());
            }
        }
        Self {
            folders,
            is_built_in: false,
            recorded: RecordedFiles { files: BTreeMap::new(), catalog },
        }
    }

    pub fn of_built_in_files(catalog: Catalog) -> Self {
        Self {
            folders: Vec::new(),
            is_built_in: true,
            recorded: RecordedFiles { files: BTreeMap::new(), catalog },
        }
    }

    /// A built-in pipeline uses its own children and scripts, even if the project has files with
    /// the same names.
    pub fn for_a_built_in(self, is_built_in: bool) -> Self {
        Self { is_built_in, ..self }
    }

    /// Finds a file. Built-in files are searched last, except that a built-in pipeline's own files
    /// come first.
    pub fn find(&self, name: &str, limit: u64) -> Result<Option<SourceFile>, BadInput> {
        if self.is_built_in && PIPELINES.get_file(name).is_some() {
            return Ok(built_in_file(name));
        }
        match self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file()) {
            Some(path) => files::read(&path, limit).map(Some),
            None => Ok(built_in_file(name)),
        }
    }
}

impl SourceLoader for Discovery {
    fn read(&mut self, name: &str) -> Result<String, Unreadable> {
        if let Ok(text) = self.recorded.read(name) {
            return Ok(text);
        }
        let Some(SourceFile { text, .. }) = self.find(name, MAX_SOURCE_BYTES)? else {
            let searched = self.folders.iter().map(|folder| folder.display().to_string());
            return Err(Unreadable::Missing { searched: searched.collect() });
        };
        self.recorded.files.insert(name.to_owned(), text.clone());
        Ok(text)
    }

    fn layer(&mut self, name: &str) -> Result<String, Unreadable> {
        self.read(name)?;
        self.recorded.layer(name)
    }

    fn catalog(&self) -> &Catalog {
        &self.recorded.catalog
    }
}
