//! The CRD's CEL rules. Each function gives the `x-kubernetes-validations` of one place in the schema.
//!
//! Only a real API server enforces CEL's cost limit, which it estimates from the schema's size limits.

use serde_json::{Value, json};

use super::grammar::*;

/// A test on the string named `it`, and the cause to give when it fails.
type Check = (String, &'static str);

fn matches(syntax: &Syntax, it: &str) -> Check {
    (format!("{it}.matches('{}')", syntax.pattern), syntax.cause)
}

fn key_checks(syntax: &Syntax, it: &str) -> Vec<Check> {
    let (grammar, cause) = matches(syntax, it);
    vec![
        (format!("{grammar} && !{it}.matches('^[^/]{{{}}}')", MAX_NAME + 1), cause),
        (format!("!{it}.startsWith('{OWN_PREFIX}')"), OWN_PREFIX_CAUSE),
    ]
}

fn settable_label_checks(it: &str) -> Vec<Check> {
    let mut checks = key_checks(&KEY, it);
    checks.push((format!("!({it} in {})", json!(SYSTEM_LABELS)), SYSTEM_LABEL_CAUSE));
    checks
}

fn on_self(checks: impl IntoIterator<Item = Check>) -> Value {
    checks.into_iter().map(|(rule, message)| json!({"rule": rule, "message": message})).collect()
}

/// A map's keys have no path of their own, so the message quotes the first bad one.
fn on_keys(checks: Vec<Check>) -> Value {
    let rule = |(test, cause): Check| {
        json!({
            "rule": format!("self.all(k, {test})"),
            "message": format!("each key {cause}"),
            "messageExpression": format!("'key %s %s'.format([self.filter(k, !({test}))[0], {}])", json!(cause)),
        })
    };
    checks.into_iter().map(rule).collect()
}

fn at(path: &str, rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message, "fieldPath": path})
}

pub fn text(syntax: &Syntax) -> Value {
    on_self([matches(syntax, "self")])
}

pub fn key() -> Value {
    on_self(key_checks(&KEY, "self"))
}

pub fn taint_key() -> Value {
    let not_system = (format!("!(self in {})", json!(SYSTEM_TAINTS)), SYSTEM_TAINT_CAUSE);
    on_self(key_checks(&KEY, "self").into_iter().chain([not_system]))
}

pub fn label_key() -> Value {
    on_self(settable_label_checks("self"))
}

pub fn selector_keys() -> Value {
    on_keys(key_checks(&KEY, "k"))
}

pub fn label_keys() -> Value {
    on_keys(settable_label_checks("k"))
}

pub fn annotation_keys() -> Value {
    on_keys(key_checks(&ANNOTATION_KEY, "k"))
}

/// `key:` with nothing after it is null in YAML. Without the default the API server would drop that pair
/// silently, and a selector would widen.
pub fn label_value_schema() -> Value {
    json!({"type": "string", "maxLength": MAX_VALUE, "default": "", "x-kubernetes-validations": text(&VALUE)})
}

pub fn annotation_value_schema() -> Value {
    json!({"type": "string", "maxLength": MAX_ANNOTATION_VALUE, "default": ""})
}

pub fn selector() -> Value {
    let has_term = "(has(self.matchLabels) && size(self.matchLabels) > 0) || \
                    (has(self.matchExpressions) && size(self.matchExpressions) > 0)";
    on_self([(has_term.into(), EMPTY_SELECTOR)])
}

pub fn term() -> Value {
    let has_values = "(has(self.values) && size(self.values) > 0)";
    let bare = "self.operator in ['Exists', 'DoesNotExist']";
    let each = |when: &str, syntax: &Syntax| {
        let (test, cause) = matches(syntax, "v");
        at(".values", &format!("!({when}) || !has(self.values) || self.values.all(v, {test})"), cause)
    };
    json!([
        at(".values", &format!("{bare} || {has_values}"), NEEDS_VALUES),
        at(".values", &format!("!({bare}) || !{has_values}"), TAKES_NO_VALUES),
        each("self.operator in ['In', 'NotIn']", &VALUE),
        each("self.operator == 'Matches'", &VALUE_PATTERN),
    ])
}

pub fn until() -> Value {
    on_self([(
        "[has(self.daemonSet), has(self.nodeCondition), has(self.label)].exists_one(it, it)".into(),
        ONE_UNTIL,
    )])
}

pub fn rollout() -> Value {
    let needs_drain = |field| {
        at(&format!(".{field}"), &format!("self.strategy == 'Drain' || !has(self.{field})"), ONLY_WITH_DRAIN)
    };
    json!(["maxUnavailable", "protectPods", "waitForReplacements"].map(needs_drain))
}

pub fn max_unavailable() -> Value {
    let (percentage, cause) = matches(&PERCENTAGE, "self");
    on_self([(format!("type(self) == int ? self >= 1 && self <= {MAX_UNAVAILABLE} : {percentage}"), cause)])
}

pub fn spec() -> Value {
    let keeps_own = |list: &str| {
        let rule = format!(
            "!has(self.remove) || !has(self.remove.taints) || !has(self.{list}) || self.remove.taints.all(r, \
             !self.{list}.exists(t, t.key == r.key && (!has(r.effect) || r.effect == t.effect)))"
        );
        at(".remove.taints", &rule, REMOVES_OWN_TAINT)
    };
    let each_removed_label = |absent: &str, test: &str, cause: &str| {
        let rule = format!(
            "!has(self.remove) || !has(self.remove.labels) || {absent} || self.remove.labels.all(k, {test})"
        );
        at(".remove.labels", &rule, cause)
    };
    json!([
        {"rule": "has(self.nodeSelector) || (has(self.nodeNames) && size(self.nodeNames) > 0)", "message": NO_SELECTION},
        at(
            ".startupTaints",
            "!has(self.taints) || !has(self.startupTaints) || self.startupTaints.all(s, \
             !self.taints.exists(t, t.key == s.key && t.effect == s.effect))",
            ENFORCED_AND_STARTUP,
        ),
        keeps_own("taints"),
        keeps_own("startupTaints"),
        each_removed_label("!has(self.labels)", "!(k in self.labels)", REMOVES_OWN_LABEL),
        each_removed_label(
            "!has(self.nodeSelector) || !has(self.nodeSelector.matchLabels)",
            "!(k in self.nodeSelector.matchLabels)",
            REMOVES_SELECTED_LABEL,
        ),
        each_removed_label(
            "!has(self.nodeSelector) || !has(self.nodeSelector.matchExpressions)",
            "!self.nodeSelector.matchExpressions.exists(e, e.key == k)",
            REMOVES_SELECTED_LABEL,
        ),
    ])
}
