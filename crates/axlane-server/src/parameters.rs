//! A request's JSON. Each key is taken by the code that follows it, and one that is left over is refused.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive};

use axlane_tasks::llm::Settings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::refusal::{Refusal, Result};

/// Keys that change no answer.
const HARMLESS: [&str; 7] =
    ["metadata", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "service_tier", "store", "user"];
const MOST_STOP_STRINGS: usize = 16;
const LONGEST_STOP_STRING: usize = 256;
const LARGEST_SCHEMA: usize = 64 << 10;

pub(crate) struct Parameters(Map<String, Value>);

impl Parameters {
    pub(crate) fn parse(body: &[u8]) -> Result<Self> {
        serde_json::from_slice(body).map(Self).map_err(|cause| Refusal::bad(format!("expected a JSON object: {cause}")))
    }

    /// `null` counts as absent.
    pub(crate) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        serde_json::from_value(self.0.remove(key).unwrap_or_default()).map_err(|cause| Refusal::parameter(key, cause))
    }

    pub(crate) fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.ok_or_else(|| Refusal::parameter(key, "it is missing"))
    }

    pub(crate) fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.take(key)?.unwrap_or(false))
    }

    pub(crate) fn within<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        match self.take(key)? {
            Some(value) if !range.contains(&value) => {
                Err(Refusal::parameter(key, format!("expected {} to {}, found {value}", range.start(), range.end())))
            }
            value => Ok(value),
        }
    }

    /// One string, or a list of them.
    pub(crate) fn texts(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        let list = self.take(key)?.map(|given: Value| if given.is_string() { json!([given]) } else { given });
        list.map(serde_json::from_value)
            .transpose()
            .map_err(|_| Refusal::parameter(key, "expected a string, or a list of strings"))
    }

    /// For a key of which only the value that changes nothing is implemented.
    pub(crate) fn only(&mut self, key: &str, usual: Value) -> Result<()> {
        match self.take::<Value>(key)? {
            Some(value) if value != usual => Err(Refusal::parameter(key, format!("only {usual} is implemented"))),
            _ => Ok(()),
        }
    }

    pub(crate) fn finish(self) -> Result<()> {
        match self.0.iter().find(|(key, value)| !value.is_null() && !HARMLESS.contains(&key.as_str())) {
            Some((key, _)) => Err(Refusal::parameter(key, "this parameter is not implemented")),
            None => Ok(()),
        }
    }

    /// What chat and completions share, but for the seed and the length.
    pub(crate) fn sampling(&mut self) -> Result<Settings> {
        let stops = self.texts("stop")?.unwrap_or_default();
        if stops.len() > MOST_STOP_STRINGS || stops.iter().any(|stop| stop.len() > LONGEST_STOP_STRING) {
            return Err(Refusal::parameter(
                "stop",
                format!("expected at most {MOST_STOP_STRINGS} strings of {LONGEST_STOP_STRING} bytes"),
            ));
        }
        let biases: BTreeMap<String, f32> = self.take("logit_bias")?.unwrap_or_default();
        let bias = |(token, bias): (String, f32)| token.parse().ok().zip(Some(bias).filter(|bias| bias.abs() <= 100.0));
        let biases = biases.into_iter().map(bias).collect::<Option<_>>();
        let biases = biases.ok_or_else(|| {
            Refusal::parameter("logit_bias", "expected tokens' numbers, with biases from -100 to 100")
        })?;
        // As in vLLM, 0 and -1 switch it off.
        let top_k =
            self.within("top_k", -1..=i64::MAX)?.map(|count| if count > 0 { count as usize } else { usize::MAX });
        Ok(Settings::default()
            .sample(true)
            .temperature(self.within("temperature", 0.0..=2.0)?)
            .top_p(self.within("top_p", 0.0..=1.0)?.map(|share: f64| share.max(f64::MIN_POSITIVE)))
            .top_k(top_k)
            .min_p(self.within("min_p", 0.0..=1.0)?)
            .presence_penalty(self.within("presence_penalty", -2.0..=2.0)?.unwrap_or(0.0))
            .frequency_penalty(self.within("frequency_penalty", -2.0..=2.0)?.unwrap_or(0.0))
            .repetition_penalty(self.within("repetition_penalty", 0.01..=100.0)?)
            .ignore_end(self.flag("ignore_eos")?)
            .stop_strings(stops)
            .biases(biases))
    }

    /// The schema of `response_format`.
    pub(crate) fn schema(&mut self) -> Result<Option<Value>> {
        const KEY: &str = "response_format";
        let Some(mut format) = self.take::<Value>(KEY)? else { return Ok(None) };
        match (format["type"].as_str(), format.as_object().map_or(0, Map::len)) {
            (Some("text"), 1) => Ok(None),
            (Some("json_object"), 1) => Ok(Some(json!({"type": "object"}))),
            (Some("json_schema"), 2) if format["json_schema"]["schema"].is_object() => {
                small_schema(KEY, format["json_schema"]["schema"].take()).map(Some)
            }
            _ => Err(Refusal::parameter(
                KEY,
                "expected only the type text or json_object, or the type json_schema with `json_schema.schema`",
            )),
        }
    }
}

pub(crate) fn small_schema(key: &str, schema: Value) -> Result<Value> {
    let too_large = || Refusal::parameter(key, format!("a schema may have at most {LARGEST_SCHEMA} bytes"));
    Some(schema).filter(|schema| schema.to_string().len() <= LARGEST_SCHEMA).ok_or_else(too_large)
}
