//! Taints and selectors as kubectl, the kubelet and the clouds spell them.
//!
//! Only the shape is read here. Whether a key or a value is valid is for [`super::decode`] to say.

use super::{Effect, NodeSelector, Operator, Taint, Term};

/// `NoSchedule`, or `NO_SCHEDULE` as in the EKS and GKE APIs.
pub fn effect(text: &str) -> Result<Effect, String> {
    let screaming = |effect: &Effect| {
        text == text.to_uppercase() && text.replace('_', "").eq_ignore_ascii_case(effect.as_str())
    };
    (Effect::parse(text).or_else(|| Effect::ALL.into_iter().find(screaming)))
        .ok_or_else(|| format!("{text:?} is no effect; use NoSchedule, PreferNoSchedule or NoExecute"))
}

/// `key=value:Effect`, `key=:Effect` or `key:Effect`.
pub fn taint(text: &str) -> Result<Taint, String> {
    let (pair, name) = text
        .rsplit_once(':')
        .ok_or_else(|| format!("{text:?} has no effect; write it as key=value:Effect"))?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(Taint { key: key.trim().into(), value: value.trim().into(), effect: effect(name.trim())? })
}

/// What `kubectl -l` takes, with `*` as a wildcard in values.
pub fn selector(text: &str) -> Result<NodeSelector, String> {
    let mut depth = 0usize;
    let parts = text.split(|c| {
        depth = if c == '(' { depth + 1 } else { depth.saturating_sub((c == ')').into()) };
        c == ',' && depth == 0
    });
    let mut selector = NodeSelector::default();
    for part in parts.map(str::trim) {
        let term = term(part).ok_or_else(|| {
            format!("cannot read {part:?}; write key=value, key!=value, key in (a,b), key notin (a,b), key or !key")
        })?;
        match &term.values[..] {
            [value] if term.operator == Operator::In && !selector.match_labels.contains_key(&term.key) => {
                selector.match_labels.insert(term.key, value.clone());
            }
            _ => selector.match_expressions.push(term),
        }
    }
    Ok(selector)
}

fn term(text: &str) -> Option<Term> {
    let (key, operator, values) = if let Some((head, list)) = text.split_once('(') {
        let (key, operator) = match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, Operator::In),
            [key, "notin"] => (key, Operator::NotIn),
            _ => return None,
        };
        (key, operator, list.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = text.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (text, Operator::Exists, Vec::new())
    };
    let is_pattern = operator == Operator::In && values.iter().any(|value| value.contains('*'));
    let key = Some(key.trim()).filter(|key| !key.is_empty() && !key.contains(char::is_whitespace))?;
    Some(Term {
        key: key.into(),
        operator: if is_pattern { Operator::Matches } else { operator },
        values: values.into_iter().map(|value| value.trim().into()).collect(),
    })
}

impl std::fmt::Display for Term {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match (self.operator, self.values.len()) {
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::NotIn, 1) => write!(f, "{key}!={values}"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (_, 1) => write!(f, "{key}={values}"),
            _ => write!(f, "{key} in ({values})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_of_a_taint_is_read() {
        let plain = Taint { key: "k".into(), value: String::new(), effect: Effect::PreferNoSchedule };
        for text in ["k:PreferNoSchedule", "k=:PreferNoSchedule", " k : PREFER_NO_SCHEDULE"] {
            assert_eq!(taint(text), Ok(plain.clone()));
        }
        for text in ["k", "k=v", "k=v:noschedule", "k=v:"] {
            assert!(taint(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_selector_keeps_every_term() {
        let terms = json!([
            {"key": "a", "operator": "In", "values": ["2"]},
            {"key": "b", "operator": "NotIn", "values": ["x", "y"]},
            {"key": "c", "operator": "DoesNotExist"},
            {"key": "d", "operator": "Matches", "values": ["gpu-*"]},
        ]);
        let found = json!(selector("a==1, a=2,b notin (x, y),!c,d=gpu-*").unwrap());
        assert_eq!(found, json!({"matchLabels": {"a": "1"}, "matchExpressions": terms}));
        for text in ["", "a,", "a in (b", "a in b", "a of (b)", "=b"] {
            assert!(selector(text).is_err(), "{text}");
        }
    }
}
