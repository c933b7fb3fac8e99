//! Tokens and money.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    /// All input, cached or not, whichever way the provider counts.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// `None` when a model has no price: unknown is not zero.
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

    /// Without a part of it. Nothing is left of an unknown cost once all its tokens are taken.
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

    /// What a running total has grown by. One that has shrunk was started afresh.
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
