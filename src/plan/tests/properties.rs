//! What must hold for any policies, any node and any inputs.

use std::{sync::Arc, time::Duration};

use proptest::{collection::vec, prelude::*};

use super::{generators::*, *};

fn no_execute_entries() -> impl Iterator<Item = Entry> {
    all_entries().filter(|entry| entry.kind == Kind::Taint(Effect::NoExecute))
}

/// A fixed point after one write also means that no set of policies can oscillate.
pub fn assert_settles(case: &Case) -> Result<(), TestCaseError> {
    let once = case.synced();
    for again in [once.plan(), once.synced().plan()] {
        prop_assert!(!again.needs_write(), "{again:#?}");
    }
    // The controller looks no further if the first of its two plans finds nothing to do.
    prop_assert!(case.plan().needs_write() || once.node == case.node);
    Ok(())
}

pub fn all_entries() -> impl Iterator<Item = Entry> {
    let kinds =
        [Kind::Taint(Effect::NoSchedule), Kind::Taint(Effect::NoExecute), Kind::Label, Kind::Annotation];
    kinds
        .into_iter()
        .flat_map(|kind| KEYS.into_iter().chain(["theirs"]).map(move |key| Entry::new(kind, key)))
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn planning_twice_changes_nothing_more(case in any_case()) {
        assert_settles(&case)?;
        prop_assert!(case.plan().unreadable_record.is_some() || case.synced().plan().unreadable_record.is_none());
    }

    #[test]
    fn policies_that_select_by_each_others_labels_do_not_oscillate(case in any_tangle_of_labels()) {
        assert_settles(&case)?;
    }

    #[test]
    fn no_execute_goes_on_only_with_a_permit(case in any_case()) {
        let (plan, after) = (case.plan(), case.synced().node);
        for entry in no_execute_entries().filter(|entry| after.value(entry) != case.node.value(entry)) {
            let Some(value) = after.value(&entry) else { continue };
            let request = plan.requests.iter().find(|it| it.taint.key == entry.key && it.taint.value == value);
            prop_assert_eq!(request.map(|it| case.inputs.phases.of(it)), Some(RolloutPhase::Permitted));
        }
    }

    #[test]
    fn pausing_a_policy_that_drains_or_is_held_starts_no_other_rollout(case in any_rival_rollouts()) {
        let mut case = case.in_phase(RolloutPhase::Held).synced();
        for request in case.plan().requests.iter().filter(|it| it.strategy != Some(policy::Strategy::Immediate)) {
            let policy = Arc::make_mut(case.policies.live.get_mut(&request.policy).unwrap());
            policy.frozen = Some(Freeze::Paused);
            prop_assert_eq!(case.plan().requests, []);
        }
    }

    #[test]
    fn while_all_is_paused_only_joining_changes_a_node(case in any_case()) {
        let paused = Case { policies: Policies { paused_all: Some("".into()), ..case.policies.clone() }, ..case.clone() };
        let plan = paused.plan();
        for change in &plan.changes {
            let is_first_taint = matches!(change.entry.kind, Kind::Taint(_)) && change.why == Why::Declared;
            let replaces_gate = plan.with_gates.contains(&change.entry);
            prop_assert!(change.why.ends_startup() || replaces_gate || case.inputs.is_new && is_first_taint, "{change:?}");
        }
        prop_assert!(plan.record.is_none() || !plan.changes.is_empty());
        prop_assert!(plan.requests.iter().all(|request| request.node_is_paused || request.must_not_evict));
        let started = |plan: Plan| plan.changes.into_iter().filter(|it| it.why == Why::Started && it.after.is_none()).count();
        // A gate stays if what replaces it is kept back.
        prop_assert!(started(plan) >= started(case.plan()) || !case.plan().with_gates.is_empty());
        assert_settles(&paused)?;
    }

    /// The controller learns of requests from a plan that has no permits.
    #[test]
    fn requests_and_memory_do_not_depend_on_their_phases(case in any_case()) {
        let (plan, blank) = (case.plan(), case.in_phase(RolloutPhase::Undecided).plan());
        prop_assert!(!plan.needs_write() || blank.needs_write() || !blank.requests.is_empty());
        prop_assert_eq!((plan.requests, plan.found_right), (blank.requests, blank.found_right));
    }

    #[test]
    fn an_undecided_taint_holds_up_no_repair_and_no_startup_taint(case in any_case()) {
        let undecided = case.in_phase(RolloutPhase::Undecided).plan();
        let is_urgent = |change: &Change| matches!(change.why, Why::Drift | Why::Started);
        prop_assert!(!undecided.deferred || !undecided.changes.iter().any(is_urgent));
    }

    /// Whatever phases a drain goes through, each is one write, and the end is the same as with no drain.
    #[test]
    fn a_drain_leaves_no_trace(case in any_case(), phases in vec(any_phase(), 1..4)) {
        let mut drained = case.clone();
        for phase in phases {
            drained = drained.in_phase(phase).synced();
            prop_assert!(!drained.plan().needs_write());
        }
        let [direct, drained] = [case, drained].map(|case| case.in_phase(RolloutPhase::Permitted).synced().node);
        prop_assert!(all_entries().all(|entry| direct.value(&entry) == drained.value(&entry)));
        prop_assert_eq!(read_record(&direct).0.claims, read_record(&drained).0.claims);
    }

    /// The controller plans a node again only when its last plan asks to be.
    #[test]
    fn time_changes_no_write_before_the_plan_says_so(case in any_case()) {
        let plan = case.plan();
        let wait = plan.replan_after.unwrap_or(Duration::from_secs(3600)) - Duration::from_millis(1);
        let inputs = Inputs { now: case.inputs.now + wait, first_seen: plan.first_seen, stuck_in: None, ..case.inputs.clone() };
        let later = Case { inputs, ..case }.plan();
        // A node that is closed later is closed at another time.
        let undated = |text: Option<String>| text.map(|text| text.lines().map(|it| it.split(" at ").next().unwrap().to_owned()).collect::<Vec<_>>());
        prop_assert_eq!((plan.changes, plan.record.map(undated)), (later.changes, later.record.map(undated)));
    }

    #[test]
    fn a_conditional_taint_goes_on_a_running_node_only_with_a_place_or_in_one_that_it_has(case in any_case()) {
        let plan = case.plan();
        let is_sharing = |state: &&ConditionalState, entry: &Entry| state.taint.entry == *entry && state.stage != Stage::Overruled;
        for change in plan.changes.iter().filter(|it| it.after.is_some() && it.why == Why::Triggered) {
            let has_place = |state: &ConditionalState| {
                state.count == Count::Tainted || case.inputs.places.contains(&(change.entry.clone(), state.taint.policy.clone()))
            };
            let is_unconditional = |policy: &Arc<Policy>| plan.selects(&policy.name) && policy.desired.contains_key(&change.entry);
            prop_assert!(
                plan.conditional.iter().filter(|state| is_sharing(state, &change.entry)).any(has_place)
                    || case.policies.live.values().any(is_unconditional),
                "{change:?}"
            );
        }
    }

    /// With distinct priorities, names decide nothing, so giving them out backwards reverses the planner's order.
    #[test]
    fn the_order_of_policies_does_not_matter(specs in any_specs(), edits in any_edits()) {
        let mut specs = specs;
        specs.iter_mut().zip(0..).for_each(|(spec, i)| spec.priority = spec.priority * 10 + i);
        let forwards = sync(&only(named(&specs)), &node(&edits));
        specs.reverse();
        let backwards = sync(&only(named(&specs)), &node(&edits));
        prop_assert!(all_entries().all(|entry| forwards.value(&entry) == backwards.value(&entry)));
    }

    #[test]
    fn what_no_policy_names_and_no_record_claims_is_untouched(case in any_case()) {
        // A twin is named by the `NoExecute` taint that it stands in for.
        let (node, after) = (case.node.clone(), case.in_phase(RolloutPhase::Permitted).synced().node);
        let (policies, record): (Vec<_>, _) = (case.policies.live.values().collect(), read_record(&node).0);
        let is_theirs = |entry: &Entry| {
            let is_recorded = record.claims.contains_key(entry) || record.twins.contains_key(entry);
            !is_recorded && policies.iter().all(|policy| !policy.desired.contains_key(entry) && !policy.conditional.contains_key(entry))
        };
        prop_assert!(all_entries().filter(is_theirs).all(|entry| node.value(&entry) == after.value(&entry)));
        let their_taints = |node: &Node| {
            let theirs = |t: &&NodeTaint| is_theirs(&Entry::new(Kind::Taint(Effect::parse(&t.effect).unwrap()), &t.key));
            node.taints.iter().filter(theirs).cloned().collect::<Vec<_>>()
        };
        prop_assert_eq!(their_taints(&node), their_taints(&after));
    }

    #[test]
    fn apply_then_delete_gives_back_the_original(
        rounds in vec(vec(any_spec(&["Enforce", "Enforce", "Audit"], &["Restore"]), 0..4), 1..4),
        edits in any_edits(),
    ) {
        let mut rounds = rounds;
        rounds.iter_mut().flatten().for_each(|spec| spec.adopt = false);
        let original = annotate(&node(&edits), "a", "first \"text\"\n");
        let applied = rounds.iter().fold(original.clone(), |node, specs| sync(&only(named(specs)), &node));
        let after = sync(&only([]), &applied);
        prop_assert_eq!(after.annotations.get(RECORD), None);
        let policies: Vec<Policy> = rounds.iter().flat_map(|specs| named(specs)).collect();
        for entry in all_entries().filter(|entry| original.value(entry) != after.value(entry)) {
            let mut wants = policies.iter().filter_map(|policy| policy.desired.get(&entry));
            let excused = match after.value(&entry) {
                None => {
                    wants.any(|want| *want == Desired::Absent || want.until().is_some())
                        || policies.iter().any(|it| it.conditional.get(&entry).is_some_and(|it| it.is_unless))
                }
                Some(value) => {
                    entry.kind == Kind::Taint(Effect::NoExecute)
                        && original.value(&entry).is_some()
                        && (wants.any(|want| *want == Desired::Set(value.into()))
                            || policies.iter().any(|it| it.conditional.get(&entry).is_some_and(|it| it.value == value)))
                }
            };
            prop_assert!(excused, "{entry}: {} became {}", show(&original), show(&after));
        }
    }

    #[test]
    fn adopting_changes_no_entry_and_turning_it_off_or_releasing_leaves_no_trace_of_it(specs in any_specs(), edits in any_edits()) {
        let with = |adopt| only(named(&specs.iter().map(|spec| policy::Spec { adopt, ..spec.clone() }).collect::<Vec<_>>()));
        let plain = sync(&with(false), &node(&edits));
        let adopted = sync(&with(true), &plain);
        prop_assert_eq!(show(&adopted), show(&plain));
        prop_assert_eq!(&sync(&with(false), &adopted), &plain);
        prop_assert_eq!(sync(&releasing(), &adopted), sync(&releasing(), &plain));
    }

    /// The controller asks for a live read only when a plan says that it needs one.
    #[test]
    fn a_plan_that_needs_no_live_check_needs_no_complete_knowledge(case in any_case()) {
        let doubted = Case { policies: Policies { complete: false, ..case.policies.clone() }, ..case.clone() };
        let [sure, unsure] = [case, doubted].map(|case| case.in_phase(RolloutPhase::Permitted).plan());
        prop_assert!(!unsure.needs_live_check);
        // A `remove` or a repair may only be delayed, behind a taint that is.
        let rest = |plan: Plan| (plan.changes.into_iter().filter(|it| !matches!(it.why, Why::Removed | Why::Drift)).collect::<Vec<_>>(), plan.record);
        prop_assert!(sure.needs_live_check || rest(sure) == rest(unsure));
    }

    #[test]
    fn what_we_put_on_comes_off_only_after_a_live_check_or_because_startup_is_over(case in any_case()) {
        let plan = case.plan();
        let after = case.node.after(&plan);
        for (entry, claim) in read_record(&case.node).0.claims {
            let comes_off = case.node.value(&entry) == Some(&claim.value) && after.value(&entry).is_none();
            let has_started = claim.startup && plan.changes.iter().any(|it| it.entry == entry && it.why.ends_startup());
            prop_assert!(!comes_off || plan.needs_live_check || has_started, "{entry}");
        }
    }

    /// What is put on without a claim is never taken back, so it must be something that its policy found right.
    #[test]
    fn only_a_repair_puts_an_entry_on_without_a_claim(case in any_case()) {
        let forgetful = Case { inputs: Inputs { found_right: FoundRight::default(), ..case.inputs.clone() }, ..case };
        let plan = forgetful.plan();
        let record = read_record(&forgetful.node.after(&plan)).0;
        for change in plan.changes.iter().filter(|it| plan.needs_write() && it.after.is_some()) {
            let is_restored = matches!(change.why, Why::EditedOut | Why::Deselected | Why::PolicyDeleted | Why::Cleared);
            let is_recorded = record.claims.contains_key(&change.entry) || record.twins.contains_key(&change.entry);
            prop_assert!(is_restored || is_recorded, "{change:?}");
        }
    }

    /// The controller plans a node again only if an edited policy has a state on it or concerns it.
    #[test]
    fn a_policy_that_does_not_concern_a_node_does_not_change_its_plan(case in any_case()) {
        let mut fewer = case.clone();
        if let Some((name, last)) = fewer.policies.live.pop_last() {
            let without = fewer.plan();
            let unaffected = !without.reselects && !without.policies.contains_key(&name) && !concerns(&[&last], &case.node);
            prop_assert!(!unaffected || case.plan() == without);
        }
    }
}
