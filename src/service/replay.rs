//! Replays a run from its log, and saves a replay as a pipeline test.

use std::path::{Path, PathBuf};

use super::{Error, LoadedRun, Service};
use crate::config::BadInput;
use crate::model::Usage;
use crate::report::Summary;
use crate::testing::Divergence;
use crate::testing::Replayed;
use crate::testing::replay::{replay, unread_inputs};
use crate::testing::suite::{self, ENDING, Suite, SuiteOptions, Verdict};

pub(crate) struct ReplayRequest {
    /// An id, a unique prefix of one, or `last`.
    pub run: String,
    /// An edited pipeline to replay in place of the recorded one.
    pub pipeline: Option<PathBuf>,
    /// The file that the caller will pass to [`Service::save_as_test`]. Its name is checked first,
    /// so that a bad one fails before any work is done.
    pub save: Option<PathBuf>,
}

pub(crate) struct ReplayResponse {
    /// The replay's state and summary, under the id and folder of the recorded run.
    pub run: LoadedRun,
    /// The first place where the replay differs from the log.
    pub divergence: Option<Divergence>,
    /// The replay ended with the same context as the recorded run.
    pub same_context: bool,
    pub recorded_usage: Usage,
    replayed: Replayed,
}

impl Service {
    pub async fn replay(&self, request: &ReplayRequest) -> Result<ReplayResponse, Error> {
        if let Some(file) = request.save.clone() {
            if file.exists() {
                return Err(Error::TestFileExists { file });
            } else if !file.to_string_lossy().ends_with(ENDING) {
                return Err(Error::InvalidTestFileName { file });
            }
        }
        let replayed = replay(&self.engine, &request.run, request.pipeline.as_deref()).await?;
        let Replayed { recorded, state, log } = &replayed;
        let original = Summary::of(&recorded.state);
        let summary =
            Summary { usage: Usage::default(), scripted: original.scripted, ..Summary::of(state) };
        Ok(ReplayResponse {
            run: LoadedRun {
                id: recorded.run.clone(),
                state: state.clone(),
                summary,
                folder: recorded.folder.clone(),
            },
            divergence: log.divergence(),
            same_context: state.scope_data().context == recorded.state.scope_data().context,
            recorded_usage: original.usage,
            replayed,
        })
    }

    /// Writes the replay to `file` as a pipeline test, then runs the test, so that the user learns
    /// at once if it cannot pass. Returns the test's result only if it failed.
    pub fn save_as_test(
        &self,
        replay: &ReplayResponse,
        file: &Path,
        edited_pipeline: Option<&Path>,
    ) -> Result<Option<Verdict>, Error> {
        let (engine, replayed) = (&self.engine, &replay.replayed);
        let unwritable = |error| BadInput::unwritable(file, error);
        file.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(unwritable)?;
        let unread_inputs = unread_inputs(engine, &replayed.state)?;
        let write_and_run = |unchecked_prompts: &[String]| -> Result<_, BadInput> {
            let text = suite::regression_test(
                &replayed.recorded.run,
                &replayed.state,
                &replayed.log.recording,
                [Some(file), edited_pipeline],
                unchecked_prompts,
                &unread_inputs,
            )?;
            std::fs::write(file, text).map_err(unwritable)?;
            let suite_options =
                SuiteOptions { wanted: &|_| true, jobs: 1, stop: &Default::default() };
            let saved = Suite::load(engine, file).inspect_err(|bad| {
                // The command is repeated once the project is trusted, and overwrites no file.
                if matches!(bad, BadInput::Untrusted(_)) {
                    let _ = std::fs::remove_file(file);
                }
            })?;
            let mut results = suite::run(engine, &[saved], &suite_options, &|_| {});
            Ok(results.pop().filter(|result| !result.passed))
        };
        let failed = write_and_run(&[])?;
        // A prompt that contains a path or a cost differs in every run, so the test cannot check it.
        let unstable_prompts: Vec<_> = failed
            .iter()
            .flat_map(|result| &result.mismatches)
            .filter_map(|mismatch| Some(mismatch.what.strip_prefix("prompts: ")?.to_owned()))
            .collect();
        if unstable_prompts.is_empty() { Ok(failed) } else { Ok(write_and_run(&unstable_prompts)?) }
    }
}
