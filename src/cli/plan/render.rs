//! A plan for a terminal or a pull request.

use std::collections::BTreeMap;

use super::{Report, conditional, evictions::How};
use crate::cli::{
    diff,
    output::{BOLD, PLAIN, Page, RED, YELLOW, count},
};

/// How many pods each list names.
const SHOWN: usize = 20;

pub fn summary(report: &Report) -> String {
    let (forecast, total) = (&report.evictions, count(report.total_nodes, "node"));
    let mut parts = vec![format!("{} of {total} to change", report.changed_nodes)];
    let evicted = forecast.evictions.iter().filter(|it| matches!(it.how, How::Taint | How::Drain)).count();
    parts.push(if forecast.pods_seen {
        format!("{}{} to evict", if forecast.at_least { "at least " } else { "" }, count(evicted, "pod"))
    } else {
        "pods not seen".into()
    });
    for (number, noun, rest) in [
        (conditional::delayed_nodes(&report.conditional_taints), "node", " to taint after a delay"),
        (conditional::waiting_nodes(&report.conditional_taints), "node", " to wait at maxNodes"),
        (forecast.held.len(), "policy", " held"),
        (forecast.broken_budgets.len(), "budget", " in the way"),
        (report.warnings.len(), "warning", ""),
    ] {
        parts.extend((number > 0).then(|| count(number, noun) + rest));
    }
    format!("Plan: {}.", parts.join(", "))
}

pub fn text(report: &Report) -> Page {
    let mut page = body(report);
    page.heading(&report.summary);
    page
}

/// The body is one code block, so that no name or value is read as markup.
pub fn markdown(report: &Report) -> String {
    let body = body(report).lines().map(|line| format!("{line}\n")).collect::<String>();
    let longest = body.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    let block = if body.is_empty() { body } else { format!("\n{fence}diff\n{body}{fence}\n") };
    format!("**{}**\n{block}", report.summary)
}

fn body(Report { groups, conditional_taints, evictions: forecast, warnings, .. }: &Report) -> Page {
    let mut page = Page::default();
    diff::show(&mut page, groups);
    conditional::show(&mut page, conditional_taints);
    for held in &forecast.held {
        page.gap();
        page.line(RED.bold(), format!("! policy {}: {}", held.policy, held.message));
    }
    for drain in &forecast.drains {
        let nodes = count(drain.nodes, "node");
        page.gap();
        let mut text = format!("Policy {} drains {nodes}, {} at a time", drain.policy, drain.max_unavailable);
        if !drain.shares_with.is_empty() {
            text += &format!(", counting those closed by {}", drain.shares_with.join(", "));
        }
        page.line(BOLD, text + ".");
    }
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    forecast.evictions.iter().for_each(|it| lists.entry((it.how, &it.taint)).or_default().push(it));
    for ((how, taint), pods) in lists {
        let number = count(pods.len(), "pod");
        page.heading(match how {
            How::Taint => format!("{taint} evicts {number}, ignoring disruption budgets"),
            How::Drain if forecast.at_least => {
                format!("{taint} evicts at least {number}, within disruption budgets")
            }
            How::Blocked => format!("{taint} would evict {number} if their nodes could be drained"),
            How::Drain => format!("{taint} evicts {number}, within disruption budgets"),
            How::Held => format!("{taint} would evict {number} if it were not held"),
        });
        for it in pods.iter().take(SHOWN) {
            let delay = if it.after_seconds > 0 && how != How::Drain {
                format!(", after {}s", it.after_seconds)
            } else {
                String::new()
            };
            let marks =
                if it.marks.is_empty() { String::new() } else { format!(" ({})", it.marks.join(", ")) };
            page.line(RED, format!("- pod {}/{} on {}{delay}{marks}", it.namespace, it.pod, it.node));
        }
        if pods.len() > SHOWN {
            page.line(PLAIN, format!("  and {} more; -o json has them all", pods.len() - SHOWN));
        }
    }
    if !forecast.broken_budgets.is_empty() || !warnings.is_empty() {
        page.gap();
    }
    for budget in &forecast.broken_budgets {
        page.line(RED, format!(
            "! budget {}/{} allows {} now, but {} would go; add to the spec \"rollout: {{strategy: Drain}}\"",
            budget.namespace, budget.name, count(budget.allowed, "disruption"), count(budget.evicted, "Ready pod"),
        ));
    }
    warnings.iter().for_each(|warning| page.line(YELLOW, format!("! {warning}")));
    page
}
