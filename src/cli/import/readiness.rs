//! node-readiness-controller's `NodeReadinessRule`.
//!
//! A check is of one condition, so a rule becomes a policy for each. They share the taint, which then stays until all
//! the conditions are met, as under the rule.

use anyhow::{Context, anyhow, ensure};

use super::{
    fields::{self, Fields},
    group::Group,
    notes::Notes,
};
use crate::{
    cli::{
        files::yaml::{Part, Shape},
        output::{suggestion, tell},
    },
    policy::{
        Check, ConditionStatus, ConditionalTaint, Effect, Mode, NodeCondition, NodeSelector, Spec,
        StartupTaint, Taint, Term,
    },
};

const FIELDS: [&str; 6] =
    ["conditions", "conditionPolicy", "enforcementMode", "taint", "nodeSelector", "dryRun"];
const CONDITION_FIELDS: [&str; 3] = ["type", "requiredStatus", "defaultStatus"];

pub fn is_rule(object: &Part) -> bool {
    fields::kind(*object) == ("readiness.node.x-k8s.io", "NodeReadinessRule")
}

struct Rule<'a> {
    name: &'a str,
    spec: Part<'a>,
    fields: Fields,
}

pub fn groups(object: Part, notes: &Notes) -> anyhow::Result<Vec<Group>> {
    let lacks = |field| format!("{}: a NodeReadinessRule has no {field}; give it one", object.place());
    let name = object.string("metadata.name").with_context(|| lacks("metadata.name"))?;
    let rule = Rule {
        name,
        spec: object.get("spec").with_context(|| lacks("spec"))?,
        fields: Fields::new(name, notes),
    };
    let origin = format!("{}: rule {name}", object.place());
    rule.tell_of_other_fields(rule.spec, &FIELDS);

    let taint = rule.fields.taint(rule.required(rule.spec, "taint")?, &[])?;
    let is_continuous =
        rule.one_of(rule.required(rule.spec, "enforcementMode")?, &["bootstrap-only", "continuous"])? == 1;
    let is_set = |field, words| {
        rule.spec.get(field).map_or(Ok(false), |part| Ok::<_, anyhow::Error>(rule.one_of(part, words)? == 1))
    };
    let mut base = rule.selection()?;
    if is_set("dryRun", &["false", "true"])? {
        base.mode = Mode::Audit;
    }
    let conditions: Vec<Part> = rule.required(rule.spec, "conditions")?.items().collect();
    ensure!(!conditions.is_empty(), "{origin}: write its conditions as a list of at least one");
    if is_set("conditionPolicy", &["allOf", "anyOf"])? && conditions.len() > 1 {
        tell(format!(
            "{origin}: warning: left out the whole rule, since a taint cannot wait for any one of several conditions; \
             have the reporter set one condition for them all"
        ));
        return Ok(Vec::new());
    }

    let mut groups = Vec::new();
    for condition in &conditions {
        let (type_, spec) = rule.policy_for(*condition, &taint, is_continuous, base.clone())?;
        // A condition's prefix says little, and a name has 63 characters.
        let short = type_.rsplit('/').next().unwrap_or_default();
        let name = if conditions.len() == 1 { name.into() } else { format!("{name}-{short}") };
        groups.push(Group { spec, is_pool: false, ..Group::unselected(origin.clone(), &name, notes) });
    }
    let mut differences = Vec::new();
    if groups.len() > 1 {
        differences.push("becomes a policy for each condition; they share the taint and its limit, and it stays until all are met");
    }
    if is_continuous {
        differences
            .push("the taint now goes on at most 33% of the selected nodes; set maxNodes for another limit");
    } else {
        differences.push("the taint now goes on only as a node joins, and never on a running one");
    }
    if groups.iter().flat_map(|group| &group.spec.conditional_taints).any(|taint| taint.unless.is_some()) {
        differences.push("a running node that does not report the condition no longer gets the taint");
    }
    if is_continuous && taint.effect == Effect::NoExecute {
        differences.push(
            "it evicts with no delay, as the rule does; set after, so that a brief fault evicts nothing",
        );
    }
    differences.iter().for_each(|note| tell(format!("{origin}: {note}")));
    Ok(groups)
}

impl<'a> Rule<'a> {
    /// Returns the condition's type too.
    fn policy_for(
        &self,
        condition: Part<'a>,
        taint: &Taint,
        is_continuous: bool,
        mut spec: Spec,
    ) -> anyhow::Result<(&'a str, Spec)> {
        self.tell_of_other_fields(condition, &CONDITION_FIELDS);
        let type_ = self.fields.text(self.required(condition, "type")?)?;
        let required = self.status(self.required(condition, "requiredStatus")?)?;
        let default =
            condition.get("defaultStatus").map_or(Ok(ConditionStatus::Unknown), |it| self.status(it))?;
        let check = |status| {
            Some(Check {
                node_condition: Some(NodeCondition { type_: type_.into(), status }),
                ..Check::default()
            })
        };
        // Where a missing condition passes, `unless` would keep each new node closed until it is reported.
        let bad_status = match required {
            ConditionStatus::True if default == required && is_continuous => Some(ConditionStatus::False),
            ConditionStatus::False if default == required && is_continuous => Some(ConditionStatus::True),
            _ => None,
        };
        let at = format!("{}: rule {}", condition.place(), self.name);
        if let Some(bad) = bad_status {
            tell(format!(
                "{at}: the taint goes on when {type_} is {}, and no longer when it is Unknown",
                bad.as_str()
            ));
        } else if default == required {
            tell(format!(
                "{at}: left out that a missing {type_} passes; a new node now waits until it reports that"
            ));
        }

        let Taint { key, value, effect } = taint.clone();
        if !is_continuous {
            spec.startup_taints.push(StartupTaint { until: check(required), ..taint.clone().into() });
            return Ok((type_, spec));
        }
        let (when, unless) = bad_status.map_or_else(|| (None, check(required)), |bad| (check(bad), None));
        let after = (effect == Effect::NoExecute).then(|| "0s".into());
        let taint =
            ConditionalTaint { key, value, effect, when, unless, after, clear_after: None, max_nodes: None };
        spec.conditional_taints.push(taint);
        Ok((type_, spec))
    }

    /// A misspelt field is an error here, since leaving it out would select more nodes.
    fn selection(&self) -> anyhow::Result<Spec> {
        let mut selector = NodeSelector::default();
        let given = self.required(self.spec, "nodeSelector")?;
        if !matches!(given.shape(), Shape::Map(_)) {
            return Err(self.error(given, "write the nodeSelector as matchLabels and matchExpressions"));
        }
        for (field, part) in given.entries().filter(|(_, part)| !part.json().is_null()) {
            match (field, part.shape()) {
                ("matchLabels", Shape::Map(_)) => {
                    for (key, value) in part.entries() {
                        selector.match_labels.insert(key.into(), self.fields.text(value)?.into());
                    }
                }
                ("matchExpressions", Shape::List(_)) => {
                    for item in part.items() {
                        let term = serde_json::from_value::<Term>(item.json());
                        selector
                            .match_expressions
                            .push(term.map_err(|error| self.error(item, &error.to_string()))?);
                    }
                }
                _ => {
                    return Err(self.error(
                        part,
                        "a nodeSelector has a map of matchLabels, and a list of matchExpressions",
                    ));
                }
            }
        }
        if selector != NodeSelector::default() {
            return Ok(Spec { node_selector: Some(selector), ..Spec::default() });
        }
        tell(format!(
            "{}: rule {}: its selector is empty, so its policy is for all nodes",
            given.place(),
            self.name
        ));
        Ok(Spec { node_names: vec!["*".into()], ..Spec::default() })
    }

    fn required(&self, parent: Part<'a>, field: &str) -> anyhow::Result<Part<'a>> {
        parent.get(field).ok_or_else(|| self.error(parent, &format!("{field} is missing; give it one")))
    }

    fn status(&self, part: Part) -> anyhow::Result<ConditionStatus> {
        let all = [ConditionStatus::True, ConditionStatus::False, ConditionStatus::Unknown];
        Ok(all[self.one_of(part, &all.map(ConditionStatus::as_str))?])
    }

    /// Which of the words the part is.
    fn one_of(&self, part: Part, words: &[&str]) -> anyhow::Result<usize> {
        let found =
            words.iter().position(|word| part.text().is_some_and(|text| text.eq_ignore_ascii_case(word)));
        found.ok_or_else(|| self.error(part, &format!("write one of {}", words.join(", "))))
    }

    fn tell_of_other_fields(&self, part: Part, known: &[&str]) {
        for (field, part) in part.entries().filter(|(field, _)| !known.contains(field)) {
            let hint = suggestion(field, known.iter().copied());
            tell(format!(
                "{}: rule {}: left out {field}, which has no counterpart{hint}",
                part.key_place(),
                self.name
            ));
        }
    }

    fn error(&self, part: Part, cause: &str) -> anyhow::Error {
        anyhow!("{}: rule {}: {cause}", part.place(), self.name)
    }
}
