//! Finds and runs pipeline tests.

use std::num::NonZero;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use super::{Error, Service};
use crate::testing::suite::{self, Coverage, Suite, SuiteOptions, Verdict};

pub(crate) struct TestRequest {
    /// Test files, or folders to search. Empty for the current folder.
    pub paths: Vec<PathBuf>,
    /// Runs only the cases whose names contain this text.
    pub filter: Option<String>,
    /// How many cases run at once. `None` for one on each processor.
    pub jobs: Option<NonZero<usize>>,
    pub cancel: CancellationToken,
}

pub(crate) struct TestResponse {
    /// One for each case, in the order of the files.
    pub results: Vec<Verdict>,
    /// One for each pipeline. Empty if the cases were filtered.
    pub coverage: Vec<Coverage>,
}

impl Service {
    /// Blocks until the cases have run, and calls `on_result` as each one ends. Returns `None` if
    /// the request was cancelled.
    pub fn test(
        &self,
        request: TestRequest,
        on_result: &(dyn Fn(&Verdict) + Sync),
    ) -> Result<Option<TestResponse>, Error> {
        let TestRequest { paths, filter, jobs, cancel } = request;
        let suites = self.load_suites(if paths.is_empty() { vec![".".into()] } else { paths })?;
        let wanted = |name: &str| filter.as_ref().is_none_or(|filter| name.contains(filter));
        let jobs = jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
        let suite_options = SuiteOptions { wanted: &wanted, jobs, stop: &cancel };
        let results = suite::run(&self.engine, &suites, &suite_options, on_result);
        if cancel.is_cancelled() {
            return Ok(None);
        }
        if results.is_empty() {
            return Err(Error::NoMatchingCase { filter: filter.unwrap_or_default() });
        }
        let coverage = if filter.is_some() { Vec::new() } else { Coverage::of(&suites, &results) };
        Ok(Some(TestResponse { results, coverage }))
    }

    /// Loads every file before failing, so that the errors of all of them are reported.
    fn load_suites(&self, paths: Vec<PathBuf>) -> Result<Vec<Suite>, Error> {
        let files = suite::find(&paths)?;
        if files.is_empty() {
            return Err(Error::NoTests);
        }
        let (mut suites, mut errors) = (Vec::new(), Vec::new());
        for file in &files {
            match Suite::load(&self.engine, file) {
                Ok(suite) => suites.push(suite),
                Err(error) => errors.push(error),
            }
        }
        if errors.is_empty() { Ok(suites) } else { Err(Error::InvalidTests(errors)) }
    }
}
