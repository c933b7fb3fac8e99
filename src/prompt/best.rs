//! Asks a model to pick the best of a join's branches, and reads its choice.

use serde_json::Value;

use crate::model::{Context, Values, value_text};

fn candidates(context: &Context) -> impl Iterator<Item = &Value> {
    let selected = context.get("parallel.fan_in.selected_results").and_then(Value::as_array);
    selected.into_iter().flatten().map(|pair| &pair[1])
}

pub(super) fn how_to_pick(context: &Context) -> Option<String> {
    let ids: Vec<_> = candidates(context).map(|result| value_text(&result["id"])).collect();
    if ids.len() < 2 {
        return None;
    }
    let ids = ids.join(", ");
    Some(format!("## The best branch\n\nEnd with a line `best: ID`, where ID is one of: {ids}."))
}

/// The context keys to set, if the reply names a branch that passed. Otherwise there are none, and
/// the join's own ranking is kept.
pub(crate) fn picked(reply: &str, context: &Context) -> Values {
    let bare = |text: &str| {
        text.trim_matches(|c: char| c.is_whitespace() || "*_`\"'.,{}#-".contains(c)).to_lowercase()
    };
    let named = reply.lines().rev().find_map(|line| {
        let (key, id) = line.rsplit_once(':').unwrap_or(("best", line));
        candidates(context)
            .find(|it| bare(key).contains("best") && bare(&value_text(&it["id"])) == bare(id))
    });
    let keys =
        named.into_iter().flat_map(|it| [("best_id", &it["id"]), ("best_outcome", &it["outcome"])]);
    keys.map(|(name, value)| (format!("parallel.fan_in.{name}"), value.clone())).collect()
}
