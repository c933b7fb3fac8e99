//! Appending to a run, and reading it back.

use std::collections::HashSet;
use std::sync::{PoisonError, mpsc};

use super::Store;
use super::codec::{Batch, blobs_in};
use super::database::{Append, Result, missing_turn};
use crate::model::{RunId, Turn};
use crate::view::Summary;

/// How many turns are read at a time, which bounds the memory of a read.
const BATCH: usize = 256;
const MOST_BLOBS_KNOWN: usize = 4096;

/// The latest turn that a reader or writer knows of. The default is before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    id: Option<i64>,
    pub number: u64,
    /// It is another run's, and the next append makes a fork.
    is_shared: bool,
}

impl Head {
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    pub fn is_of_a_run(self) -> bool {
        self.id.is_some() && !self.is_shared
    }
}

impl Store {
    /// Adds turns in one synced transaction. The first append makes the run.
    pub fn append(
        &self,
        run: &RunId,
        project: &str,
        from: Head,
        turns: &[Turn],
        summary: &Summary,
    ) -> Result<Head> {
        let (encoder, latest) = &mut *self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        // Only the turns behind this very head are sure to keep their blobs from `cleanup`.
        if latest.take() != Some(from) || encoder.known.len() > MOST_BLOBS_KNOWN {
            encoder.known.clear();
        }
        let mut blobs = Vec::new();
        let rows: Vec<_> =
            turns.iter().map(|turn| encoder.encode(turn, &mut blobs)).collect::<Result<_>>()?;
        let id = self.database().append(&Append {
            run,
            project: (!from.is_of_a_run()).then_some(project),
            parent: from.id,
            rows: &rows,
            blobs: &blobs,
            summary: &serde_json::to_string(summary)?,
        })?;
        let number = turns.last().map_or(from.number, |turn| turn.number);
        Ok(*latest.insert(Head { id: Some(id), number, is_shared: false }))
    }

    /// Visits the turns that follow `after`, oldest first, and returns the last one's place.
    pub fn read(&self, run: &RunId, after: Head, mut visit: impl FnMut(Turn)) -> Result<Head> {
        let heads = self.heads(run, after)?;
        self.read_at(&heads, |turns| turns.into_iter().for_each(&mut visit))?;
        Ok(heads.last().copied().unwrap_or(after))
    }

    /// The place of each turn that follows `after`, oldest first.
    pub fn heads(&self, run: &RunId, after: Head) -> Result<Vec<Head>> {
        let numbered = self.database().chain(run, after.id)?.into_iter().zip(after.number + 1..);
        Ok(numbered.map(|(id, number)| Head { id: Some(id), number, is_shared: false }).collect())
    }

    pub fn turn_at(&self, head: Head) -> Result<Turn> {
        let mut turns = Vec::new();
        self.batch(&[head])?.decode(&mut turns)?;
        turns.pop().ok_or_else(missing_turn)
    }

    /// Visits turns that follow one another, some at a time, up to the first that is damaged.
    pub fn read_at(&self, heads: &[Head], mut visit: impl FnMut(Vec<Turn>)) -> Result<()> {
        let batches = || {
            heads.chunks(BATCH).map(|heads| {
                let mut turns = Vec::with_capacity(heads.len());
                (self.batch(heads).and_then(|batch| batch.decode(&mut turns)), turns)
            })
        };
        let hand_on = |(read, turns)| {
            visit(turns);
            read
        };
        // Reading is half the work of a fold, so for a long run another thread does it.
        std::thread::scope(|scope| {
            let (sender, ahead) = mpsc::sync_channel(2);
            let reader = move || batches().try_for_each(|batch| sender.send(batch).ok());
            match heads.len() > 2 * BATCH
                && std::thread::Builder::new()
                    .stack_size(8 << 20)
                    .spawn_scoped(scope, reader)
                    .is_ok()
            {
                true => ahead.into_iter().try_for_each(hand_on),
                false => batches().try_for_each(hand_on),
            }
        })
    }

    fn batch(&self, heads: &[Head]) -> Result<Batch> {
        let rows =
            self.database().rows(&heads.iter().filter_map(|head| head.id).collect::<Vec<_>>())?;
        let first =
            heads.first().filter(|_| rows.len() == heads.len()).ok_or_else(missing_turn)?.number;
        let mut hashes = HashSet::new();
        rows.iter().for_each(|row| blobs_in(&row.payload, &mut hashes));
        let blobs = if hashes.is_empty() {
            Vec::new()
        } else {
            self.database().blobs(&Vec::from_iter(hashes))?
        };
        Ok(Batch { first, rows, blobs })
    }
}
