//! The disruption budgets that evictions would break, and those that would stop a drain.

use std::collections::BTreeMap;

use super::forecast::{BrokenBudget, Eviction, Forecast, How};
use crate::{
    cli::output::{count, some},
    plan::Name,
    rollout::Budget,
};

pub fn weigh(budgets: &[Budget], forecast: &mut Forecast, warnings: &mut Vec<String>) {
    // For each pod that a drain must evict, the budgets that have a say.
    let mut covering = BTreeMap::<(&str, &str), Vec<&Name>>::new();
    for (budget, covered) in budgets.iter().zip(covered_by(budgets, &forecast.evictions)) {
        let (name, allowed) = (&budget.name, budget.disruptions_allowed);
        let evicted = covered.iter().filter(|it| it.ready && it.how == How::Taint).count();
        if evicted > allowed {
            let (namespace, name) = name.split_once('/').unwrap_or_default();
            forecast.broken_budgets.push(BrokenBudget {
                namespace: namespace.into(),
                name: name.into(),
                allowed,
                evicted,
            });
        }

        let drained: Vec<&Eviction> =
            covered.into_iter().filter(|it| it.how == How::Drain && !it.unstarted).collect();
        let ready = drained.iter().filter(|it| it.ready).count();
        if allowed == 0 && ready > 0 {
            forecast.blocking_budgets.insert(name.clone());
            warnings.push(format!(
                "budget {name} allows no disruption now, so Drain would wait for {}",
                count(ready, "pod")
            ));
        }
        if !budget.lets_unready_pods_go && drained.len() > ready {
            forecast.blocking_budgets.insert(name.clone());
            warnings.push(format!(
                "budget {name} has too few Ready pods, so Drain could not even evict {}; \
                 repair them, or give the budget unhealthyPodEvictionPolicy: AlwaysAllow",
                count(drained.len() - ready, "unready pod")
            ));
        }
        for pod in drained {
            covering.entry((&pod.namespace, &pod.pod)).or_default().push(name);
        }
    }

    let mut overlaps = BTreeMap::<Vec<&Name>, Vec<String>>::new();
    for ((namespace, pod), names) in covering.into_iter().filter(|(_, names)| names.len() > 1) {
        overlaps.entry(names).or_default().push(format!("{namespace}/{pod}"));
    }
    for (names, pods) in overlaps {
        forecast.blocking_budgets.extend(names.iter().copied().cloned());
        warnings.push(format!(
            "budgets {} each cover {} ({}), and Kubernetes evicts no pod that has more than one, so Drain would wait \
             for ever; let only one select them",
            names.iter().map(|name| &***name).collect::<Vec<_>>().join(" and "),
            count(pods.len(), "pod"),
            some(&pods),
        ));
    }
}

/// For each budget in turn, the evictions that it covers.
fn covered_by<'a>(budgets: &[Budget], evictions: &'a [Eviction]) -> Vec<Vec<&'a Eviction>> {
    let mut covered = vec![Vec::new(); budgets.len()];
    for eviction in evictions {
        eviction.budgets.iter().for_each(|position| covered[*position].push(eviction));
    }
    covered
}
