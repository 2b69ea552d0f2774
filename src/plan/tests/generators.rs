//! Random values of everything that a plan depends on. There are few keys and values, so that they collide often.
//!
//! `Policies` and `Inputs` are built field by field, so that a new input does not compile until it is covered here.

use std::time::Duration;

use proptest::{collection::vec, option, prelude::*, sample::select, strategy::Strategy};
use serde_json::{Value, json};

use super::*;
use crate::policy::PAUSED;

pub const KEYS: [&str; 3] = ["a", "b", "c"];
const VALUES: [&str; 4] = ["x", "x", "", "y"];
const PHASES: [RolloutPhase; 5] = [
    RolloutPhase::Permitted,
    RolloutPhase::Undecided,
    RolloutPhase::Held,
    RolloutPhase::Waiting,
    RolloutPhase::Closed,
];

fn key() -> impl Strategy<Value = &'static str> {
    select(&KEYS[..])
}

fn value() -> impl Strategy<Value = &'static str> {
    select(&VALUES[..])
}

pub fn any_phase() -> impl Strategy<Value = RolloutPhase> {
    select(&PHASES[..])
}

/// Adds each random part to a spec, unless that would make it invalid.
pub fn any_spec(
    modes: &'static [&'static str],
    deletions: &'static [&'static str],
) -> impl Strategy<Value = policy::Spec> {
    let parts = vec((0..25u8, key(), value(), select(&[Effect::NoSchedule, Effect::NoExecute][..])), 1..6);
    let adopt = prop::bool::weighted(0.3);
    (parts, 0..2, select(modes), select(deletions), adopt).prop_map(|(parts, priority, mode, deletion, adopt)| {
        let mut spec =
            json!({"nodeNames": ["*"], "priority": priority, "mode": mode, "deletionPolicy": deletion, "adopt": adopt});
        for (part, key, value, effect) in parts {
            let mut next = spec.clone();
            add_part(&mut next, part, key, value, effect);
            if policy::decode(&next).is_ok() {
                spec = next;
            }
        }
        policy::decode(&spec).unwrap()
    })
}

fn add_part(spec: &mut Value, part: u8, key: &str, value: &str, effect: Effect) {
    let push = |list: &mut Value, item| {
        *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect()
    };
    let term = |operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let taint = json!({"key": key, "value": value, "effect": effect});
    let startup = |until| json!({"key": key, "value": value, "effect": effect, "until": until});
    let conditional = |word: &str, check: Value, after: &str| json!({"key": key, "value": value, "effect": effect, word: check, "after": after, "clearAfter": after});
    let up = || json!({"nodeCondition": {"type": "Up", "status": "True"}});
    match part {
        0 => push(&mut spec["nodeSelector"]["matchExpressions"], term("In", &[value])),
        1 => push(&mut spec["nodeSelector"]["matchExpressions"], term("DoesNotExist", &[])),
        2 => push(&mut spec["nodeSelector"]["matchExpressions"], term("Exists", &[])),
        3..=5 => push(&mut spec["taints"], taint),
        6 | 7 => spec["labels"][key] = json!(value),
        8 => spec["annotations"][key] = json!(value),
        9 => push(&mut spec["remove"]["labels"], json!(key)),
        10 => push(&mut spec["remove"]["taints"], json!({"key": key})),
        11 => push(&mut spec["startupTaints"], taint),
        12 => push(
            &mut spec["startupTaints"],
            startup(json!({"daemonSet": {"namespace": "ns", "name": "ready"}})),
        ),
        13 => push(
            &mut spec["startupTaints"],
            startup(json!({"nodeCondition": {"type": "Up", "status": "True"}})),
        ),
        14 => spec["rollout"] = json!({"strategy": "Drain"}),
        15 => spec["rollout"] = json!({"strategy": "Immediate"}),
        16 => push(&mut spec["startupTaints"], startup(json!({"label": "a"}))),
        17 => push(&mut spec["startupTaints"], startup(json!({"label": "b"}))),
        18 => push(&mut spec["conditionalTaints"], conditional("when", up(), "0s")),
        19 => push(&mut spec["conditionalTaints"], conditional("unless", up(), "10s")),
        20 => push(&mut spec["conditionalTaints"], conditional("when", json!({"label": "a"}), "0s")),
        21 => push(&mut spec["conditionalTaints"], conditional("unless", json!({"label": "b"}), "0s")),
        22 => {
            let agent = json!({"daemonSet": {"namespace": "ns", "name": "ready"}});
            push(&mut spec["conditionalTaints"], conditional("unless", agent, "0s"));
        }
        23 => {
            let mut taint = startup(up());
            (taint["settle"], taint["timeout"]) = (json!("10s"), json!("30s"));
            push(&mut spec["startupTaints"], taint);
        }
        _ => push(&mut spec["roleFrom"], json!(key)),
    }
}

pub fn any_specs() -> impl Strategy<Value = Vec<policy::Spec>> {
    vec(any_spec(&["Enforce", "Enforce", "Enforce", "Audit"], &["Restore", "Restore", "Retain"]), 0..5)
}

pub fn named(specs: &[policy::Spec]) -> Vec<Policy> {
    specs.iter().enumerate().map(|(i, spec)| Policy::new(format!("p{i}").into(), spec, false)).collect()
}

pub fn any_edits() -> impl Strategy<Value = String> {
    let one = (key(), value(), select(&["", ":NoSchedule", ":NoExecute"][..]), select(&["", "", "-"][..]));
    vec(one.prop_map(|(key, value, effect, off)| format!("{key}={value}{effect}{off} ")), 0..5)
        .prop_map(|all| all.concat())
}

/// What has become of a policy since the node was last synced.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Live,
    Paused,
    Missing(Missing),
    /// It is missing, but its last form is known.
    Remembered(Missing),
    Orphaned,
}

fn any_fate() -> impl Strategy<Value = Fate> {
    let deleted = |retain| Fate::Missing(Missing::Deleted { retain, keeps_adopted: retain == Some(false) });
    let others = vec![
        Fate::Paused,
        Fate::Orphaned,
        Fate::Missing(Missing::Unreadable),
        Fate::Remembered(Missing::Unreadable),
        Fate::Remembered(Missing::Waiting),
        deleted(None),
        deleted(Some(true)),
        deleted(Some(false)),
    ];
    prop_oneof![3 => Just(Fate::Live), 1 => select(others)]
}

fn with_fates(all: Vec<Policy>, fates: &[Fate], orphans: Missing, complete: bool) -> Policies {
    let (mut live, mut missing, mut remembered) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (mut policy, fate) in all.into_iter().zip(fates) {
        let name = policy.name.clone();
        match *fate {
            Fate::Live => drop(live.insert(name, policy.into())),
            Fate::Paused => {
                policy.frozen = Some(Freeze::Paused);
                live.insert(name, policy.into());
            }
            Fate::Missing(why) => drop(missing.insert(name, why)),
            Fate::Remembered(why) => {
                missing.insert(name.clone(), why);
                remembered.insert(name, policy.into());
            }
            Fate::Orphaned => {}
        }
    }
    Policies { live, missing, remembered, orphans, complete, ..Policies::default() }
}

/// Everything that one call of the planner is given.
#[derive(Clone, Debug)]
pub struct Case {
    pub policies: Policies,
    pub node: Node,
    pub inputs: Inputs,
}

impl Case {
    pub fn plan(&self) -> Plan {
        plan(&self.policies, &self.node, &self.inputs)
    }

    /// The case after one pass of the controller, which plans once to find the work and again to do it.
    pub fn synced(&self) -> Self {
        let mut next = self.clone();
        next.inputs.found_right = self.plan().found_right;
        next.node = self.node.after(&next.plan());
        next
    }

    pub fn in_phase(&self, phase: RolloutPhase) -> Self {
        Self { inputs: Inputs { phases: RolloutPhases::all(phase), ..self.inputs.clone() }, ..self.clone() }
    }
}

/// A place for each conditional taint that [`named`] policies could have.
fn all_places() -> Vec<CeilingId> {
    let entries = KEYS.iter().flat_map(|key| Effect::ALL.map(|effect| Entry::new(Kind::Taint(effect), key)));
    entries.flat_map(|entry| (0..5).map(move |i| (entry.clone(), format!("p{i}").into()))).collect()
}

/// A node that has been through admission, earlier policies, half-finished drains and hand edits. Often the last
/// policies are still in force, so that there is drift to repair.
fn any_history() -> impl Strategy<Value = (Vec<Policy>, Case)> {
    let eras = vec((any_specs(), any_phase(), any_edits()), 0..3);
    (any_edits(), eras, option::of(any_specs())).prop_map(|(first, eras, latest)| {
        let node = node(&format!("theirs=1:NoExecute {first} theirs=2:NoSchedule theirs=3"));
        let node = reporting(&Node { created: Some(at(0)), ..node }, "True", 0);
        let inputs = Inputs { places: all_places(), agents: agents(false), ..Inputs::default() };
        let mut case = Case { policies: only([]), node, inputs };
        for (i, (specs, phase, edits)) in eras.iter().enumerate() {
            case.policies = only(named(specs));
            if i == 0 {
                case.node = case.node.after(&admit(&case.policies, &case.node));
            }
            case = case.in_phase(*phase).synced().synced();
            case.node = edit(&case.node, edits);
        }
        let specs = latest.or(eras.last().map(|(specs, ..)| specs.clone())).unwrap_or_default();
        (named(&specs), case)
    })
}

pub fn any_case() -> impl Strategy<Value = Case> {
    let orphans = select(vec![Missing::LONG_GONE, Missing::Waiting, Missing::Unreadable]);
    let knowledge = (vec(any_fate(), 5), orphans, prop::bool::weighted(0.8));
    let marks = select(&[(PAUSED, "true"), (RECORD, "damaged"), (RECORD, "v5")][..]);
    let node = (option::weighted(0.1, marks), option::weighted(0.8, any::<bool>()));
    let checks = (option::weighted(0.8, any::<bool>()), select(&[0, 20, 40][..]), vec(any::<bool>(), 5));
    let inputs = (checks, vec(any_phase(), 4), option::of(0..2u64), prop::bool::weighted(0.2));
    (any_history(), knowledge, node, inputs).prop_map(|((all, past), knowledge, (mark, is_up), inputs)| {
        let (fates, orphans, complete) = knowledge;
        let ((is_agent_ready, now, has_places), phases, stuck_in, is_joining) = inputs;
        let mut node = mark.map_or(past.node.clone(), |(key, value)| annotate(&past.node, key, value));
        node = match is_up {
            Some(is_up) => reporting(&node, if is_up { "True" } else { "False" }, 0),
            None => with_status(&node, ""),
        };
        let mut places = all_places();
        places.retain(|(_, policy)| has_places[policy[1..].parse::<usize>().unwrap()]);
        let inputs = Inputs {
            found_right: past.inputs.found_right,
            first_seen: past.inputs.first_seen,
            now: at(now),
            agents: is_agent_ready.map(agents).unwrap_or_default(),
            places,
            phases: RolloutPhases::all(phases[3]),
            hold_window: Some(Duration::from_secs(20)),
            is_joining,
            is_new: is_joining,
            stuck_in: stuck_in.map(Duration::from_secs),
            // The properties in `parts` add these.
            refused: Default::default(),
        };
        let mut case = Case { policies: with_fates(all, &fates, orphans, complete), node, inputs };
        // Under Drain all of a policy's taints share a phase. Any other taint has one of its own, and no twins.
        for request in case.plan().requests {
            let own = phases[KEYS.iter().position(|key| *key == request.taint.key).unwrap()];
            match (request.strategy, own) {
                (Some(policy::Strategy::Drain), _) => {}
                (_, RolloutPhase::Waiting | RolloutPhase::Closed) => {
                    case.inputs.phases.set(&request, RolloutPhase::Permitted)
                }
                (_, own) => case.inputs.phases.set(&request, own),
            }
        }
        case
    })
}

/// Policies that set, remove and select by the same labels, on a node where all are right and then one changes.
pub fn any_tangle_of_labels() -> impl Strategy<Value = Case> {
    let rule = (vec((0..3u8, key()), 1..3), select(&[6u8, 9, 9][..]), key(), 0..3);
    (vec(rule, 1..5), key(), select(&["", "", "=y", "-"][..])).prop_map(|(rules, key, drift)| {
        let base = || policy("base", "labels: {a: x, b: x, c: x}");
        let mut all = vec![base()];
        for (i, (terms, action, target, priority)) in rules.into_iter().enumerate() {
            let mut spec = json!({"priority": priority, "nodeSelector": {"matchLabels": {"go": "x"}}});
            for (part, key) in terms.into_iter().filter(|(_, key)| *key != target).chain([(action, target)]) {
                add_part(&mut spec, part, key, "x", Effect::NoSchedule);
            }
            all.push(Policy::new(format!("r{i}").into(), &policy::decode(&spec).unwrap(), false));
        }
        let before =
            Case { policies: only(all), node: node("a=x b=x c=x"), inputs: Inputs::default() }.synced();
        let drift = if drift.is_empty() { String::new() } else { format!("{key}{drift}") };
        Case { node: edit(&before.node, &format!("go=x {drift}")), ..before }
    })
}

/// A node that was born behind a gate, and has since got the label by which most policies select.
pub fn any_late_label() -> impl Strategy<Value = Case> {
    let selectors =
        select(&["", ", nodeSelector: {matchExpressions: [{key: pool, operator: DoesNotExist}]}"][..]);
    let knowledge = (vec(any_fate(), 4), prop::bool::weighted(0.8), prop::bool::weighted(0.2));
    (any_specs(), selectors, any_edits(), knowledge, any_phase()).prop_map(
        |(specs, selector, edits, knowledge, phase)| {
            let (fates, complete, is_all_paused) = knowledge;
            let mut specs = specs;
            for spec in specs.iter_mut().take(3) {
                spec.node_selector.get_or_insert_default().match_labels.insert("pool".into(), "x".into());
            }
            let gate = format!(
                "startupTaints: [{{key: gate, effect: NoSchedule, until: {{label: pool}}}}]{selector}"
            );
            let all: Vec<Policy> = [policy("gate", &gate)].into_iter().chain(named(&specs)).collect();
            let bare = node(&edits);
            let born = bare.after(&admit(&only(all.clone()), &bare));
            let fates: Vec<Fate> = [Fate::Live].into_iter().chain(fates).collect();
            let mut policies = with_fates(all, &fates, Missing::LONG_GONE, complete);
            policies.paused_all = is_all_paused.then(String::new);
            Case { policies, node: edit(&born, "pool=x"), inputs: Inputs::default() }.in_phase(phase)
        },
    )
}

/// Three policies that declare or remove the same `NoExecute` taint, each with any strategy and priority.
pub fn any_rival_rollouts() -> impl Strategy<Value = Case> {
    let wishes = select(
        &[
            "taints: [{key: k, value: a, effect: NoExecute}]",
            "taints: [{key: k, value: b, effect: NoExecute}]",
            "startupTaints: [{key: k, value: a, effect: NoExecute}]",
            "remove: {taints: [{key: k}]}",
        ][..],
    );
    let rollouts = select(&["", ", rollout: {strategy: Drain}", ", rollout: {strategy: Immediate}"][..]);
    (vec((wishes, rollouts, 0..2), 3), select(&["", "k=a:NoExecute", "k=c:NoExecute"][..])).prop_map(
        |(specs, taints)| {
            let named = specs.into_iter().enumerate().map(|(i, (wish, rollout, priority))| {
                policy(&format!("p{i}"), &format!("priority: {priority}, {wish}{rollout}"))
            });
            Case { policies: only(named), node: node(taints), inputs: Inputs::default() }
        },
    )
}
