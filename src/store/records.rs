//! Appends records to a run, and reads them back.

use std::sync::{PoisonError, mpsc};

use super::Store;
use super::codec::Batch;
use super::database::{Append, Result, missing_record};
use crate::model::{EventRecord, RunId};
use crate::report::Summary;

/// How many records are read at a time, which bounds the memory that a read uses.
const BATCH_RECORDS: usize = 256;
const MAX_REMEMBERED_BLOBS: usize = 4096;

/// A position in a run's log: the latest record that a reader or writer knows of. The default is
/// the position before the first record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    id: Option<i64>,
    pub number: u64,
    /// The record belongs to another run, so the next append creates a fork.
    is_shared: bool,
}

impl Head {
    /// The same position, as the starting point of a fork.
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Whether the run exists in the store. If not, the next append creates it.
    pub fn run_exists(self) -> bool {
        self.id.is_some() && !self.is_shared
    }
}

impl Store {
    /// Adds records in one synced transaction. The first append creates the run.
    pub fn append(
        &self,
        run: &RunId,
        project: &str,
        from: Head,
        records: &[EventRecord],
        summary: &Summary,
    ) -> Result<Head> {
        let (encoder, latest) = &mut *self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        // Forget the stored blobs unless this append continues the last one: `cleanup` is sure to
        // keep only the blobs of the records that lead to this head.
        if latest.take() != Some(from) || encoder.stored_blobs.len() > MAX_REMEMBERED_BLOBS {
            encoder.stored_blobs.clear();
        }
        let mut blobs = Vec::new();
        let rows: Vec<_> = records
            .iter()
            .map(|record| encoder.encode(record, &mut blobs))
            .collect::<Result<_>>()?;
        let id = self.database().append(&Append {
            run,
            project: (!from.run_exists()).then_some(project),
            parent: from.id,
            rows: &rows,
            blobs: &blobs,
            summary: &serde_json::to_string(summary)?,
        })?;
        let number = records.last().map_or(from.number, |record| record.seq);
        Ok(*latest.insert(Head { id: Some(id), number, is_shared: false }))
    }

    /// Visits the records that follow `after`, oldest first, and returns the last one's position.
    pub fn read(
        &self,
        run: &RunId,
        after: Head,
        mut visit: impl FnMut(EventRecord),
    ) -> Result<Head> {
        let heads = self.heads(run, after)?;
        self.read_at(&heads, |records| {
            for record in records {
                visit(record);
            }
        })?;
        Ok(heads.last().copied().unwrap_or(after))
    }

    /// The position of each record that follows `after`, oldest first.
    pub fn heads(&self, run: &RunId, after: Head) -> Result<Vec<Head>> {
        let numbered = self.database().chain(run, after.id)?.into_iter().zip(after.number + 1..);
        Ok(numbered.map(|(id, number)| Head { id: Some(id), number, is_shared: false }).collect())
    }

    pub fn record_at(&self, head: Head) -> Result<EventRecord> {
        let mut records = Vec::new();
        self.batch(&[head])?.decode(&mut records)?;
        records.pop().ok_or_else(missing_record)
    }

    /// Visits consecutive records in batches, and stops with an error at the first damaged record.
    pub fn read_at(&self, heads: &[Head], mut visit: impl FnMut(Vec<EventRecord>)) -> Result<()> {
        let batches = || {
            heads.chunks(BATCH_RECORDS).map(|heads| {
                let mut records = Vec::with_capacity(heads.len());
                (self.batch(heads).and_then(|batch| batch.decode(&mut records)), records)
            })
        };
        let deliver = |(read, records)| {
            visit(records);
            read
        };
        // Decoding is half the work of loading a run, so for a long run another thread reads ahead.
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(2);
            let reader = move || batches().try_for_each(|batch| sender.send(batch).ok());
            let thread = std::thread::Builder::new().stack_size(8 << 20);
            if heads.len() > 2 * BATCH_RECORDS && thread.spawn_scoped(scope, reader).is_ok() {
                receiver.into_iter().try_for_each(deliver)
            } else {
                batches().try_for_each(deliver)
            }
        })
    }

    fn batch(&self, heads: &[Head]) -> Result<Batch> {
        let ids: Vec<_> = heads.iter().filter_map(|head| head.id).collect();
        let database = self.database();
        let rows = database.rows(&ids)?;
        match heads.first() {
            Some(first) if rows.len() == heads.len() => {
                Batch::load(&**database, first.number, rows)
            }
            _ => Err(missing_record()),
        }
    }
}
