//! Turns a provider's token counts into usage and cost.

use serde_json::Value;

use super::{PartialReply, PreparedRequest};
use crate::config::{Endpoint, Price};
use crate::model::Usage;
use crate::model::text::BYTES_PER_TOKEN;

/// Multipliers of the input price, for a model that has no cache prices of its own.
const CACHE_READ_FACTOR: f64 = 0.1;
const CACHE_WRITE_FACTOR: f64 = 1.25;

#[derive(Default)]
pub(super) struct TokenCounts {
    /// Input tokens that were neither read from a cache nor written to one.
    pub uncached_input: Option<u64>,
    pub output: Option<u64>,
    pub cache_read: u64,
    pub cache_write: u64,
    reported_cost: Option<f64>,
}

impl TokenCounts {
    /// Reads the usage of either OpenAI protocol, which differ only in field names. Their input
    /// count includes cached tokens.
    pub fn read_openai(&mut self, usage: &Value, input_name: &str, output_name: &str) {
        let details = &usage[format!("{input_name}_details")];
        self.cache_read = details["cached_tokens"].as_u64().unwrap_or(0);
        self.cache_write = details["cache_write_tokens"].as_u64().unwrap_or(0);
        let (input, cached) =
            (usage[input_name].as_u64(), self.cache_read.saturating_add(self.cache_write));
        self.uncached_input = input.map(|input| input.saturating_sub(cached));
        // Some endpoints count thinking, which is charged as output, only in the total.
        let by_total = usage["total_tokens"]
            .as_u64()
            .zip(input)
            .map(|(total, input)| total.saturating_sub(input));
        self.output = usage[output_name].as_u64().max(by_total);
        self.reported_cost = usage["cost"].as_f64().filter(|cost| *cost >= 0.0);
    }
}

/// The usage of one request. Counts that the provider did not report are estimated from the text,
/// so that budgets still hold.
pub(super) fn usage(request: &PreparedRequest, partial: &PartialReply) -> Usage {
    let counts = &partial.counts;
    let estimate = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
    let calls = partial.calls.iter().map(|call| call.arguments.len());
    let written = partial.text.len() + partial.thinking_bytes.unwrap_or(0) + calls.sum::<usize>();
    let uncached_input = counts.uncached_input.unwrap_or_else(|| estimate(request.content.size()));
    let mut usage = Usage {
        input_tokens: uncached_input
            .saturating_add(counts.cache_read)
            .saturating_add(counts.cache_write),
        output_tokens: counts.output.unwrap_or_else(|| estimate(written)),
        cache_read_tokens: counts.cache_read,
        cache_write_tokens: counts.cache_write,
        cost_usd: counts.reported_cost,
        estimated: counts.uncached_input.is_none() || counts.output.is_none(),
    };
    let by_price = request.endpoint.price.map(|price| dollars(&price, &usage));
    usage.cost_usd = usage.cost_usd.or(by_price);
    usage
}

/// Adds the cost to the total usage of several requests. Their sizes are unknown, so the
/// long-context price is not applied.
pub(crate) fn priced(usage: Usage, price: Option<Price>) -> Usage {
    let cost_usd = price.map(|price| dollars(&Price { long: None, ..price }, &usage));
    Usage { cost_usd: if usage.tokens() == 0 { Some(0.0) } else { cost_usd }, ..usage }
}

/// The highest possible cost of one call: a full context window at the highest rate, and the
/// longest reply that is allowed.
pub(crate) fn dearest_call(endpoint: &Endpoint) -> Option<f64> {
    let (price, input_tokens) = (endpoint.price?, u64::from(endpoint.context_window));
    let full = Usage {
        input_tokens,
        output_tokens: endpoint.max_tokens.map_or(input_tokens, u64::from),
        ..Usage::default()
    };
    let cases = [
        full,
        Usage { cache_write_tokens: input_tokens, ..full },
        Usage { cache_read_tokens: input_tokens, ..full },
    ];
    let prices = [price, Price { long: None, ..price }];
    cases.iter().flat_map(|usage| prices.map(|price| dollars(&price, usage))).reduce(f64::max)
}

fn dollars(price: &Price, usage: &Usage) -> f64 {
    let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
    let uncached_input = usage.input_tokens.saturating_sub(cached);
    let long = price.long.filter(|long| usage.input_tokens > long.above);
    let (input, output) =
        long.map_or((price.input.0, price.output.0), |long| (long.input.0, long.output.0));
    let long_context_factor = if price.input.0 > 0.0 { input / price.input.0 } else { 1.0 };
    let cache_read =
        price.cache_read.map_or(input * CACHE_READ_FACTOR, |own| own.0 * long_context_factor);
    let cache_write =
        price.cache_write.map_or(input * CACHE_WRITE_FACTOR, |own| own.0 * long_context_factor);
    let charges = [
        (uncached_input, input),
        (usage.cache_read_tokens, cache_read),
        (usage.cache_write_tokens, cache_write),
        (usage.output_tokens, output),
    ];
    charges.iter().map(|(tokens, rate)| *tokens as f64 * rate).sum::<f64>() / 1e6
}
