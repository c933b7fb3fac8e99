//! Token counts and their cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Usage {
    /// All input tokens, including cached ones, however the provider reports them.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// `None` when the model's price is unknown, which is different from free.
    pub cost_usd: Option<f64>,
    /// The provider reported no count for some of these tokens.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            input_tokens: 0,
            output_tokens: 0,
            cache_read_tokens: 0,
            cache_write_tokens: 0,
            cost_usd: Some(0.0),
            estimated: false,
        }
    }
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Subtracts `part`. If `part` is the whole, the remaining cost is zero even if the cost was
    /// unknown.
    pub fn less(self, part: &Self) -> Self {
        let cost_usd = self.cost_usd.map(|cost| cost - part.cost_usd.unwrap_or(0.0));
        Self {
            input_tokens: self.input_tokens.saturating_sub(part.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(part.output_tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_sub(part.cache_read_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(part.cache_write_tokens),
            cost_usd: if self == *part { Some(0.0) } else { cost_usd },
            ..self
        }
    }

    /// How much a running total has grown since `earlier`. A total that shrank is assumed to have
    /// restarted from zero.
    pub fn since(self, earlier: &Self) -> Self {
        let is_cheaper = self.cost_usd.zip(earlier.cost_usd).is_some_and(|(now, then)| now < then);
        if self.tokens() < earlier.tokens() || is_cheaper { self } else { self.less(earlier) }
    }

    pub fn add(&mut self, other: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.cost_usd = self.cost_usd.zip(other.cost_usd).map(|(a, b)| a + b);
        self.estimated |= other.estimated;
    }
}
