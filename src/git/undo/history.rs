//! Works out what to put back from a run's changes to named things: files, refs or index entries.

use std::collections::{BTreeMap, BTreeSet};

/// The run's changes. A value of `None` means that the thing does not exist.
pub(super) struct ChangeLog<K, V> {
    tracks: BTreeMap<K, Track<V>>,
}

struct Track<V> {
    /// The value without the changes that are undone.
    wanted: Option<V>,
    /// Every value that the run found or left. Any other is the user's.
    known: Vec<Option<V>>,
    is_undone: bool,
    /// The user made a change between two that are undone, and later values build on it.
    is_mixed: bool,
}

/// A thing that the run changed, and that is not as it should be.
pub(super) struct Difference<K, V> {
    pub key: K,
    pub wanted: Option<V>,
    pub found: Option<V>,
    /// Putting it back would discard a change of the user's.
    pub has_users_change: bool,
}

impl<K, V> Default for ChangeLog<K, V> {
    fn default() -> Self {
        Self { tracks: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V: PartialEq + Clone> ChangeLog<K, V> {
    /// Adds a change that the run made. Changes come in order, so those that stay come first.
    pub fn add(&mut self, key: K, [old, new]: [Option<V>; 2], is_undone: bool) {
        let track = self.tracks.entry(key).or_insert_with(|| Track {
            wanted: None,
            known: Vec::new(),
            is_undone: false,
            is_mixed: false,
        });
        if !is_undone {
            track.wanted.clone_from(&new);
        } else if !track.is_undone {
            track.wanted.clone_from(&old);
        } else if !track.known.contains(&old) {
            track.is_mixed = true;
        }
        track.is_undone |= is_undone;
        track.known.extend([old, new]);
    }

    /// Adds each difference between two maps that `is_the_runs` accepts, given its key and whether
    /// the thing still exists.
    pub fn add_all(
        &mut self,
        [old, new]: [&BTreeMap<K, V>; 2],
        is_undone: bool,
        is_the_runs: impl Fn(&K, bool) -> bool,
    ) {
        let changed = old.keys().chain(new.keys()).filter(|&key| old.get(key) != new.get(key));
        for key in changed.collect::<BTreeSet<_>>() {
            if is_the_runs(key, new.contains_key(key)) {
                self.add(key.clone(), [old, new].map(|it| it.get(key).cloned()), is_undone);
            }
        }
    }

    /// Whether the run has changed the thing from this value, or to it.
    pub fn has_seen(&self, key: &K, value: &Option<V>) -> bool {
        self.tracks.get(key).is_some_and(|it| it.known.contains(value))
    }

    pub fn undoes_anything(&self) -> bool {
        self.tracks.values().any(|it| it.is_undone)
    }

    /// Compares what is wanted with what `find` gives. With `may_redo`, a change that stays is made
    /// again if an earlier `undo` has taken it back.
    pub fn differences(
        &self,
        may_redo: bool,
        find: impl Fn(&K) -> Option<V>,
    ) -> Vec<Difference<K, V>> {
        let mut differences = Vec::new();
        for (key, track) in &self.tracks {
            let found = find(key);
            let is_known = track.known.contains(&found);
            if found != track.wanted && (track.is_undone || (may_redo && is_known)) {
                differences.push(Difference {
                    key: key.clone(),
                    wanted: track.wanted.clone(),
                    found,
                    has_users_change: track.is_mixed || !is_known,
                });
            }
        }
        differences
    }
}
