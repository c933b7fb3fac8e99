//! Deserializers for single values of `orchestra.yaml`. They validate while parsing, so that an
//! error has a line number.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::lang::values::{self, Parsed};
use crate::model::{BackendKind, value_text};

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Dollars(pub f64);

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amount = checked(deserializer, values::dollars)?;
        amount.map(Self).ok_or_else(|| D::Error::custom("expected an amount"))
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Seconds(f64);

impl From<Seconds> for Duration {
    fn from(seconds: Seconds) -> Self {
        Self::try_from_secs_f64(seconds.0).unwrap_or_default()
    }
}

/// Reads a key with no value, as when its entries are commented out, as the default.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    d: D,
) -> Result<T, D::Error> {
    Option::deserialize(d).map(Option::unwrap_or_default)
}

/// Parses a scalar by the same rules as a pipeline's attribute.
pub(super) fn checked<'de, D: Deserializer<'de>, T>(
    d: D,
    parse: fn(&str) -> Parsed<T>,
) -> Result<Option<T>, D::Error> {
    let value = Option::<serde_json::Value>::deserialize(d)?;
    let parsed = value.map(|value| parse(&value_text(&value))).transpose();
    parsed.map_err(|expected| D::Error::custom(format!("expected {expected}")))
}

pub(super) fn backend<'de, D: Deserializer<'de>>(d: D) -> Result<Option<BackendKind>, D::Error> {
    checked(d, values::backend)
}

pub(super) fn positive<'de, D: Deserializer<'de>>(d: D) -> Result<Option<u32>, D::Error> {
    checked(d, values::positive)
}

pub(super) fn duration<'de, D: Deserializer<'de>>(d: D) -> Result<Option<Seconds>, D::Error> {
    checked(d, |text| values::duration(text).map(|duration| Seconds(duration.as_secs_f64())))
}

pub(super) fn address<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| match reqwest::Url::parse(text) {
        Ok(url) if url.password().is_some() => Err("an address with no password in it"),
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(text.trim().to_owned()),
        _ => Err("an address that starts with http:// or https://"),
    })
}

pub(super) fn variable<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| {
        let is_name =
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name
            .then(|| text.to_owned())
            .ok_or("the name of an environment variable, not the key itself")
    })
}
