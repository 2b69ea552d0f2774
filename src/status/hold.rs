//! The words for a hold: what it would evict, which limit that passes and by how much, and what lets it proceed.

use super::count;
use crate::rollout::{BrokenBudget, HoldCause, HoldLimits, HoldReport, Tally};

const ADD_A_ROLLOUT: &str = "add to the spec \"rollout: {strategy: Drain}\", which respects disruption budgets, or \
                             \"rollout: {strategy: Immediate}\"";
/// How many budgets a message names.
const SHOWN: usize = 3;

pub fn describe_hold(hold: &HoldReport) -> String {
    let (why, way_out) = match &hold.cause {
        HoldCause::Sweeping if hold.stored.temporary => (
            excess(hold),
            " This comes from repairs, checks or joining nodes, and goes ahead by itself once it is not sweeping."
                .into(),
        ),
        HoldCause::Sweeping => (excess(hold), String::new()),
        HoldCause::BreaksBudgets(budgets) => {
            (broken(budgets), " It also goes ahead by itself once the budgets have room.".into())
        }
        HoldCause::PodsUnknown(why) if hold.limits.is_sweeping(&hold.tally) => {
            (excess(hold), format!(" Pods cannot be listed: {why}."))
        }
        HoldCause::PodsUnknown(why) => (format!("Pods cannot be listed: {why}"), String::new()),
        HoldCause::BudgetsUnknown(why) => {
            (format!("Disruption budgets cannot be listed: {why}"), String::new())
        }
        HoldCause::LedgerFault(why) => (
            format!("That must be in the ledger first, which cannot be used: {why}"),
            " With --hold-window=0s no ledger is needed.".into(),
        ),
    };
    let taints: Vec<String> = hold.taints.iter().map(ToString::to_string).collect();
    format!(
        "NoExecute is held, because it {}. {why}. To proceed, {ADD_A_ROLLOUT}.{way_out} Held: {}",
        cost(hold),
        taints.join(", ")
    )
}

fn cost(hold: &HoldReport) -> String {
    let (pods, nodes) = (count(hold.pods, "pod"), count(hold.nodes, "node"));
    let all_waiting = hold.tally.nodes - hold.tally.earlier_nodes;
    let is_uncounted = hold.pods == 0 && hold.cause != HoldCause::Sweeping;
    if is_uncounted || matches!(hold.cause, HoldCause::PodsUnknown(_)) {
        // `Status::hold_at` looks for these words where an older CRD has pruned `hold`.
        format!("may evict pods on {}", count(hold.waiting_nodes, "node"))
    } else if hold.pods == 0 {
        "was found to be sweeping, although the nodes that still wait have no pods to lose".into()
    } else if all_waiting > hold.nodes {
        format!("would evict {pods} on {nodes}, and with other policies on {all_waiting}")
    } else {
        format!("would evict {pods} on {nodes}")
    }
}

fn excess(HoldReport { tally, limits, stored, .. }: &HoldReport) -> String {
    let (Tally { nodes, pods, earlier_nodes, .. }, HoldLimits { percent, window, .. }) = (*tally, *limits);
    if !limits.is_sweeping(tally) {
        let until = if stored.temporary { "it is counted again" } else { "the spec changes" };
        return format!("That is within the limits by now, but the hold lasts until {until}");
    }
    let mut shares = Vec::new();
    let wholes = [(nodes, Some(tally.cluster_nodes), "nodes"), (pods, tally.cluster_pods, "workload pods")];
    for (part, whole, noun) in wholes {
        if let Some(whole) = whole.filter(|whole| limits.is_over_share(part, *whole)) {
            let share = part.saturating_mul(100).div_ceil(whole);
            shares.push(format!("{share}% of the cluster's {noun} ({part} of {whole})"));
        }
    }
    let subject = match earlier_nodes {
        0 => "That is".into(),
        _ => format!("With {} that lost pods in the last {window:#}, that is", count(earlier_nodes, "node")),
    };
    format!(
        "{subject} {} ({} over the limit of {}), and {}, where the limit is {percent}%",
        count(nodes, "node"),
        nodes - limits.nodes,
        limits.nodes,
        shares.join(" and ")
    )
}

fn broken(budgets: &[BrokenBudget]) -> String {
    let word = |BrokenBudget { name, allowed, evicted }: &BrokenBudget| {
        format!("Budget {name} allows {}, and would have {evicted}", count(*allowed, "disruption"))
    };
    let mut sentences: Vec<String> = budgets.iter().take(SHOWN).map(word).collect();
    if budgets.len() > SHOWN {
        sentences.push(format!("{} would break too", count(budgets.len() - SHOWN, "more budget")));
    }
    sentences.join(". ")
}
