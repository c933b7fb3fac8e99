//! Finding runs, and leaving letters for the process that holds one.

use rusqlite::{Params, params};

use super::{RunLock, Store, StoreError};
use crate::model::{Answer, RunId, RunStatus, Steering, StepId};
use crate::view::Summary;

pub(crate) struct RunEntry {
    pub id: RunId,
    pub project: String,
    /// `None` if it is damaged.
    pub summary: Option<Summary>,
}

/// A run has one writer, so other processes ask it to act.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Letter {
    Cancel,
    Steer(Steering),
    Answer { step: StepId, answer: Answer },
}

impl Store {
    /// Newest first; every project's if none is named.
    pub fn runs(
        &self,
        project: Option<&str>,
        limit: Option<u32>,
    ) -> Result<Vec<RunEntry>, StoreError> {
        let limit = limit.map_or(-1, i64::from);
        match project {
            Some(project) => self.entries(
                "WHERE project = ? ORDER BY position DESC LIMIT ?",
                params![project, limit],
            ),
            None => self.entries("ORDER BY position DESC LIMIT ?", [limit]),
        }
    }

    /// A few of the runs whose ids start with `prefix`.
    pub fn runs_starting_with(&self, prefix: &str) -> Result<Vec<RunEntry>, StoreError> {
        self.entries("WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT 5", [prefix])
    }

    fn entries(&self, clauses: &str, values: impl Params) -> Result<Vec<RunEntry>, StoreError> {
        let mut statement =
            self.connection.prepare(&format!("SELECT id, summary, project FROM runs {clauses}"))?;
        let rows = statement.query_map(values, |row| {
            let id = RunId(row.get(0)?);
            let summary =
                row.get_ref(1)?.as_str().ok().and_then(|text| serde_json::from_str(text).ok());
            let summary = summary.map(|summary| self.verified(&id, summary));
            Ok(RunEntry { summary, project: row.get(2).unwrap_or_default(), id })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// A run that never stopped, and that nobody holds, was interrupted.
    pub fn verified(&self, run: &RunId, mut summary: Summary) -> Summary {
        if summary.status == RunStatus::Running && !self.is_held(run) {
            // It may have stopped cleanly since the summary was read.
            let latest = self.connection.query_row(
                "SELECT summary FROM runs WHERE id = ?",
                [&run.0],
                |row| Ok(serde_json::from_str::<Summary>(&row.get::<_, String>(0)?).ok()),
            );
            match latest.ok().flatten().filter(|latest| latest.status != RunStatus::Running) {
                Some(stopped) => summary = stopped,
                None => summary.status = RunStatus::Interrupted,
            }
        }
        summary
    }

    pub fn is_held(&self, run: &RunId) -> bool {
        RunLock::is_held(&self.folder_of(run))
    }

    pub fn send(&self, run: &RunId, letter: Letter) -> Result<(), StoreError> {
        let body = serde_json::json!(letter).to_string();
        self.connection
            .execute("INSERT INTO letters (run, body) VALUES (?, ?)", params![run.0, body])?;
        Ok(())
    }

    /// Takes the run's letters. Writes nothing when there are none.
    pub fn collect(&self, run: &RunId) -> Result<Vec<Letter>, StoreError> {
        if !self
            .connection
            .prepare_cached("SELECT 1 FROM letters WHERE run = ?")?
            .exists([&run.0])?
        {
            return Ok(Vec::new());
        }
        let mut take =
            self.connection.prepare("DELETE FROM letters WHERE run = ? RETURNING body")?;
        let bodies = take
            .query_map([&run.0], |row| row.get::<_, String>(0))?
            .collect::<Result<Vec<_>, _>>()?;
        Ok(bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect())
    }
}
