//! The words for a hold: what it would evict, which limit that passes and by how much, and what lets it proceed.

use super::messages::count;
use crate::rollout::{HoldCause, HoldReport, HoldSettings, Tally};

pub fn describe_hold(hold: &HoldReport) -> String {
    let cost = match hold.pods {
        Some(pods) => format!("would evict {} on {}", count(pods, "pod"), count(hold.nodes, "node")),
        None => format!("may evict pods on {}", count(hold.nodes, "node")),
    };
    let (why, way_on) = match &hold.cause {
        HoldCause::Sweeping(settings, tally) => (
            excess(settings, tally),
            "add to the spec \"rollout: {strategy: Drain}\", which respects disruption budgets, or \
             \"rollout: {strategy: Immediate}\"",
        ),
        HoldCause::CannotDrain => (
            "The controller may not list pods, so it cannot drain".into(),
            "give it that right with the chart's rollouts.enabled=true, or set in the spec \
             \"rollout: {strategy: Immediate}\", which ignores disruption budgets",
        ),
    };
    let taints: Vec<String> = hold.taints.iter().map(ToString::to_string).collect();
    format!("NoExecute is held. It {cost}. {why}. To proceed, {way_on}. Held: {}", taints.join(", "))
}

fn excess(settings: &HoldSettings, tally: &Tally) -> String {
    let Tally { waiting_nodes, earlier_nodes, selected_nodes, cluster_nodes } = *tally;
    if !settings.is_sweeping(tally) {
        return "That is within the limits by now, but the hold lasts until the spec changes".into();
    }
    let nodes = waiting_nodes + earlier_nodes;
    let earlier = match earlier_nodes {
        0 => String::new(),
        _ => format!(" That includes {earlier_nodes} that lost pods in the last {:#}.", settings.window),
    };
    format!(
        "Policies without a rollout take pods from {}, which is {} over the limit of {}.{earlier} With all that those \
         policies select, that is {}% of the cluster's nodes ({selected_nodes} of {cluster_nodes}), where the limit is {}%",
        count(nodes, "node"),
        nodes - settings.nodes,
        settings.nodes,
        (selected_nodes * 100).div_ceil(cluster_nodes),
        settings.percent,
    )
}
