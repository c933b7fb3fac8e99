//! From a provider's counts to tokens and dollars.

use serde_json::Value;

use super::{Draft, Request};
use crate::config::{Endpoint, Price};
use crate::model::Usage;
use crate::model::text::BYTES_PER_TOKEN;

/// Times the input price, where a price does not give its own.
const CACHE_READ: f64 = 0.1;
const CACHE_WRITE: f64 = 1.25;

#[derive(Default)]
pub(super) struct Counts {
    /// Neither read from a cache nor written to one.
    pub fresh_input: Option<u64>,
    pub output: Option<u64>,
    pub cache_read: u64,
    pub cache_write: u64,
    reported_cost: Option<f64>,
}

impl Counts {
    /// OpenAI's two protocols differ only in names. Their input includes the cached tokens.
    pub fn read_openai(&mut self, usage: &Value, input_name: &str, output_name: &str) {
        let details = &usage[format!("{input_name}_details")];
        self.cache_read = details["cached_tokens"].as_u64().unwrap_or(0);
        self.cache_write = details["cache_write_tokens"].as_u64().unwrap_or(0);
        let (input, cached) =
            (usage[input_name].as_u64(), self.cache_read.saturating_add(self.cache_write));
        self.fresh_input = input.map(|input| input.saturating_sub(cached));
        // Some endpoints count thinking, which is charged as output, only in the total.
        let by_total = usage["total_tokens"]
            .as_u64()
            .zip(input)
            .map(|(total, input)| total.saturating_sub(input));
        self.output = usage[output_name].as_u64().max(by_total);
        self.reported_cost = usage["cost"].as_f64().filter(|cost| *cost >= 0.0);
    }
}

/// What the provider did not count is estimated from the text, so that a budget still holds.
pub(super) fn usage(request: &Request, draft: &Draft) -> Usage {
    let counts = &draft.counts;
    let estimate = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
    let calls = draft.calls.iter().map(|call| call.arguments.len());
    let written = draft.text.len() + draft.thought.unwrap_or(0) + calls.sum::<usize>();
    let fresh_input = counts.fresh_input.unwrap_or_else(|| estimate(request.question.size()));
    let mut usage = Usage {
        input_tokens: fresh_input
            .saturating_add(counts.cache_read)
            .saturating_add(counts.cache_write),
        output_tokens: counts.output.unwrap_or_else(|| estimate(written)),
        cache_read_tokens: counts.cache_read,
        cache_write_tokens: counts.cache_write,
        cost_usd: counts.reported_cost,
        estimated: counts.fresh_input.is_none() || counts.output.is_none(),
    };
    let by_price = request.endpoint.price.map(|price| dollars(&price, &usage));
    usage.cost_usd = usage.cost_usd.or(by_price);
    usage
}

/// The cost of a sum of requests, whose sizes are not known, at the price of short ones.
pub(crate) fn priced(usage: Usage, price: Option<Price>) -> Usage {
    let cost_usd = price.map(|price| dollars(&Price { long: None, ..price }, &usage));
    Usage { cost_usd: if usage.tokens() == 0 { Some(0.0) } else { cost_usd }, ..usage }
}

/// Of one call that fills the model's context at the dearest rate, and writes all that it may.
pub(crate) fn dearest_call(endpoint: &Endpoint) -> Option<f64> {
    let (price, input_tokens) = (endpoint.price?, u64::from(endpoint.context_window));
    let full = Usage {
        input_tokens,
        output_tokens: endpoint.max_tokens.map_or(input_tokens, u64::from),
        ..Usage::default()
    };
    let ways = [
        full,
        Usage { cache_write_tokens: input_tokens, ..full },
        Usage { cache_read_tokens: input_tokens, ..full },
    ];
    let prices = [price, Price { long: None, ..price }];
    ways.iter().flat_map(|usage| prices.map(|price| dollars(&price, usage))).reduce(f64::max)
}

fn dollars(price: &Price, usage: &Usage) -> f64 {
    let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
    let fresh_input = usage.input_tokens.saturating_sub(cached);
    let long = price.long.filter(|long| usage.input_tokens > long.above);
    let (input, output) =
        long.map_or((price.input.0, price.output.0), |it| (it.input.0, it.output.0));
    let growth = if price.input.0 > 0.0 { input / price.input.0 } else { 1.0 };
    let cache_read = price.cache_read.map_or(input * CACHE_READ, |own| own.0 * growth);
    let cache_write = price.cache_write.map_or(input * CACHE_WRITE, |own| own.0 * growth);
    let charges = [
        (fresh_input, input),
        (usage.cache_read_tokens, cache_read),
        (usage.cache_write_tokens, cache_write),
        (usage.output_tokens, output),
    ];
    charges.iter().map(|(tokens, rate)| *tokens as f64 * rate).sum::<f64>() / 1e6
}
