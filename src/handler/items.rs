//! `for_each`: checks the list, and starts a walk for each of its elements.

use std::collections::HashMap;

use async_trait::async_trait;
use serde_json::Value;

use super::{Step, StepHandler};
use crate::backend::Trouble;
use crate::model::{Fault, FaultKind, ForkKind, Member, StepResult, Values, text, value_text};

pub(super) struct Items;

#[async_trait]
impl StepHandler for Items {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        if let Some(result) = &step.pending.joined {
            return Ok(result.clone());
        }
        let members = members(step).map_err(|why| Fault::error(FaultKind::ForEach, why))?;
        let in_turn = step.node.group.max_parallel.map_or(!step.node.distributes(), |it| it == 1);
        Err(step.fork(ForkKind::Items { in_turn }, members))
    }
}

fn members(step: &Step) -> Result<Vec<Member>, String> {
    let rule = step.node.for_each.as_ref().ok_or("the node has no `for_each`")?;
    let (key, found) = (&rule.key, step.pending.position.context.get(&rule.key));
    // An input, or a command's output, is text.
    let parsed = found.and_then(Value::as_str).and_then(|text| serde_json::from_str(text).ok());
    let items = match parsed.or(found.cloned()) {
        Some(Value::Array(items)) => items,
        _ if step.site.simulate => vec!["<item>".into()],
        Some(other) => {
            return Err(format!(
                "`{key}` is not a list: {}",
                text::one_line(&other.to_string(), 80)
            ));
        }
        None => return Err(format!("`{key}` is not set")),
    };
    if items.len() > rule.max_items as usize {
        return Err(format!(
            "`{key}` has {} items, and `max_items` is {}",
            items.len(),
            rule.max_items
        ));
    }
    let named =
        |item: &Value| Some(value_text(item.get("id").filter(|id| !id.is_null())?).into_owned());
    let mut places = HashMap::new();
    for (at, id) in items.iter().enumerate().filter_map(|(at, item)| Some((at, named(item)?))) {
        if places.insert(id.clone(), at).is_some() {
            return Err(format!("two items have the id `{id}`"));
        }
    }
    let members = items.into_iter().enumerate().map(|(at, item)| {
        let id = named(&item).unwrap_or_else(|| at.to_string());
        let needs = match &item["depends_on"] {
            Value::Array(ids) => ids.as_slice(),
            Value::Null => &[],
            one => std::slice::from_ref(one),
        };
        let after = needs.iter().map(value_text).map(|need| {
            places
                .get(&*need)
                .copied()
                .ok_or_else(|| format!("`{id}` depends on `{need}`, which is no item's id"))
        });
        let after = after.collect::<Result<_, String>>()?;
        let context =
            Values::from([("item".to_owned(), item), ("item_index".to_owned(), at.into())]);
        Ok(Member { id, entry: step.node.id.clone(), edge: None, context, after })
    });
    let members = members.collect::<Result<Vec<_>, String>>()?;
    refuse_a_cycle(&members).map(|()| members)
}

fn refuse_a_cycle(members: &[Member]) -> Result<(), String> {
    let mut needs: Vec<_> = members.iter().map(|member| member.after.len()).collect();
    let mut waiters = vec![Vec::new(); members.len()];
    for (at, member) in members.iter().enumerate() {
        member.after.iter().for_each(|&need| waiters[need].push(at));
    }
    let mut ready: Vec<_> = (0..members.len()).filter(|&at| needs[at] == 0).collect();
    while let Some(done) = ready.pop() {
        for &at in &waiters[done] {
            needs[at] -= 1;
            ready.extend((needs[at] == 0).then_some(at));
        }
    }
    let stuck: Vec<_> =
        members.iter().zip(needs).filter(|it| it.1 > 0).map(|it| it.0.id.as_str()).collect();
    if stuck.is_empty() {
        Ok(())
    } else {
        Err(format!("there is a cycle among {}", text::one_line(&stuck.join(", "), 200)))
    }
}
