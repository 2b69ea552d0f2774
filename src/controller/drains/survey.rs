//! Reads what waiting nodes have to lose.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::{
    clock,
    controller::term::Term,
    k8s::{self, ApiError, ErrorKind},
    plan::{
        Name, PendingNoExecute,
        pods::{Pod, WorkloadName},
    },
    rollout::{Findings, Read, Replacement, Scope, Unread},
};

/// For each DaemonSet that has been judged, why it would be left with no node, if it would.
pub type DaemonSetVerdicts = BTreeMap<WorkloadName, Option<String>>;

pub async fn read(term: &Term, read: Read) {
    let began = Instant::now();
    let result = findings(term, &read).await;
    term.drains.change(|table| table.end_read(&read, result, began, Instant::now()));
    term.replica.status_timer.touch();
}

async fn findings(term: &Term, read: &Read) -> Result<Vec<Findings>, Unread> {
    let api = &term.replica.api;
    let mut all: Vec<Findings> = read.nodes.iter().map(|(.., requests)| Findings::new(requests)).collect();
    let positions: BTreeMap<&Name, usize> = read.nodes.iter().map(|(node, ..)| node).zip(0..).collect();
    let mut count = |pod: Pod| {
        if let Some(&position) = positions.get(&pod.node) {
            all[position].count(&pod, &read.nodes[position].2, clock::now());
        }
    };
    let listed = match (read.scope, &read.nodes[..]) {
        (Scope::JoiningNode, [(node, ..)]) => k8s::pods::list_cached(api, node).await,
        (Scope::Node, [(node, ..)]) => k8s::pods::list_on(api, node).await,
        _ => k8s::pods::for_each_placed(api, &mut count).await.map(|()| Vec::new()),
    };
    match listed {
        Ok(pods) => pods.into_iter().for_each(count),
        Err(error) if error.kind == ErrorKind::Forbidden => return Err(Unread::Forbidden),
        Err(error) => return Err(Unread::Failed(error.advice)),
    }
    // Admission would have given a joining node its taint before any DaemonSet came.
    if read.scope != Scope::JoiningNode {
        let mut verdicts = DaemonSetVerdicts::new();
        for ((node, _, requests), findings) in read.nodes.iter().zip(&mut all) {
            let judged = judge_daemon_sets(term, node, requests, findings, &mut verdicts).await;
            judged.map_err(|error| Unread::Failed(error.advice))?;
        }
    }
    Ok(all)
}

/// Notes in the findings a DaemonSet that would be left with no node at all.
pub async fn judge_daemon_sets(
    term: &Term,
    node: &str,
    requests: &[PendingNoExecute],
    findings: &mut Findings,
    verdicts: &mut DaemonSetVerdicts,
) -> Result<(), ApiError> {
    let settings = term.replica.options.hold;
    for (policy, found) in &mut findings.0 {
        let cares = |it: &PendingNoExecute| {
            it.policy == *policy && settings.drains(it) && it.rules.waits_for_replacements
        };
        for name in std::mem::take(&mut found.daemon_sets).into_iter().filter(|_| requests.iter().any(cares))
        {
            if !verdicts.contains_key(&name) {
                let workload = k8s::workloads::read(&term.replica.api, &name).await?;
                let final_nodes = term.replica.stores().final_nodes();
                let replacement = Replacement::of_daemon_set(&workload);
                verdicts.insert(
                    name.clone(),
                    replacement.and_then(|it| it.why_stranded(&workload, node, &final_nodes)),
                );
            }
            found.stranded = found.stranded.take().or(verdicts[&name].clone());
        }
    }
    Ok(())
}
