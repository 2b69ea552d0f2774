//! The label selector: Kubernetes' own, with one more operator.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{grammar::*, rules};

/// Selects nodes by label. Every term must hold. Labels that taintkeeper itself set are not seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::selector()))]
pub struct NodeSelector {
    /// Labels that a node must have, with exactly these values. At most 32.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = MAX_TERMS,
        "additionalProperties" = rules::label_value_schema(),
        "x-kubernetes-validations" = rules::selector_keys(),
    ))]
    pub match_labels: BTreeMap<String, String>,

    /// Tests on a node's labels. At most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_TERMS))]
    pub match_expressions: Vec<Term>,
}

/// A test on one label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::term()))]
pub struct Term {
    /// The label's key.
    #[schemars(length(max = MAX_KEY), extend("x-kubernetes-validations" = rules::key()))]
    pub key: String,

    /// In, NotIn, Exists and DoesNotExist work as everywhere in Kubernetes. Matches is In with `*` as a wildcard.
    #[schemars(length(max = 12))]
    pub operator: Operator,

    /// The values or patterns, of which one must fit. Exists and DoesNotExist take none. At most 128.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_TERM_VALUES), inner(length(max = MAX_VALUE)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Matches,
}

impl NodeSelector {
    /// Every term, with `matchLabels` spelt as `In`.
    pub fn terms(&self) -> impl Iterator<Item = Term> {
        let exact = |(key, value): (&String, &String)| Term {
            key: key.clone(),
            operator: Operator::In,
            values: vec![value.clone()],
        };
        self.match_labels.iter().map(exact).chain(self.match_expressions.iter().cloned())
    }
}
