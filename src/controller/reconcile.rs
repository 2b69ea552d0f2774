//! What happens to a node: gather, plan, check, patch.

use std::{sync::Arc, time::Duration};

use kube::runtime::controller::Action;

use super::{backoff::Fingerprint, term::Term, write_log};
use crate::{
    k8s::{self, nodes::PatchError, objects::Node},
    plan::{self, Inputs, Name, Policies, RolloutPhase},
    rollout::Event,
};

/// Brings one node in line with the policies, in at most one patch.
///
/// It never waits between planning and patching, beyond half a second for a rival's name. Whatever it would have to
/// wait for triggers the node again instead, so that the patch that goes out is always from a fresh plan.
pub async fn reconcile(node: Arc<Node>, term: Arc<Term>) -> Result<Action, PatchError> {
    let (name, api) = (&node.node.name, &term.replica.api);
    if api.is_paused() {
        // Keeping the slot meanwhile stops the rest of a rollout from being tried in vain.
        api.wait_out_pause().await;
        return Ok(Action::requeue(Duration::ZERO));
    }
    if let Some(wait) = term.backoffs.wait_after_failure(name) {
        return Ok(Action::requeue(wait));
    }

    // Gather.
    let Some(Gathered { node, policies, inputs, revision }) = gather(name, &term) else {
        return Ok(Action::await_change());
    };

    // Plan.
    api.metrics.plans.inc();
    let plan = plan::plan(&policies, &node.node, &inputs);
    if !plan.needs_write() {
        // A retry that only waits for its permit is not over, and must keep its back-off.
        if plan.requests.iter().all(|request| inputs.phases.of(request) != RolloutPhase::Undecided) {
            term.backoffs.settled(name);
        }
        return Ok(Action::await_change());
    }

    // Check.
    let write = Fingerprint::of(&plan);
    if let Some(wait) = term.backoffs.wait_before_repeat(name, &write) {
        return Ok(Action::requeue(wait));
    }
    if plan.needs_live_check && !term.replica.live_check.confirms(name, revision) {
        return Ok(Action::await_change());
    }

    // Patch.
    term.backoffs.use_version(&node);
    let mut rival = None;
    if term.backoffs.would_flap(name, &write) {
        rival = k8s::nodes::find_rival(api, name, &plan).await;
    }
    k8s::nodes::patch(api, &node, &plan).await?;
    write_log::applied(&term, &node, &plan);
    if let Some(problem) = term.backoffs.succeeded(name, write, rival) {
        write_log::cannot_sync(&term, &node, problem);
    }
    Ok(Action::await_change())
}

/// Says when to try again after a patch that was not applied.
pub fn error_policy(node: Arc<Node>, error: &PatchError, term: Arc<Term>) -> Action {
    let name = &node.node.name;
    let current_uid = term.replica.stores().nodes.get(name).map(|it| it.object.metadata.uid.clone());
    match error {
        // The node was deleted meanwhile. One that has taken its name starts with no back-off.
        _ if current_uid.as_ref() != Some(&node.metadata.uid) => Action::await_change(),
        // The watch is about to bring the newer version, which triggers the node, or its deletion.
        PatchError::Conflict | PatchError::Gone => Action::await_change(),
        PatchError::Refused(_) | PatchError::Failed(_) => {
            tracing::debug!(node = &**name, detail = %error, "a write failed");
            term.rollouts.send(Event::WriteFailed(name.clone()));
            let (wait, problem) = term.backoffs.failed(name, error);
            if let Some(problem) = problem {
                write_log::cannot_sync(&term, &node, problem);
            }
            Action::requeue(wait)
        }
    }
}

/// All that a plan needs, from one moment.
struct Gathered {
    /// The stores may have a newer node than the one that kube-runtime passed in.
    node: Arc<Node>,
    policies: Arc<Policies>,
    inputs: Inputs,
    /// The revision of the stores at which the node or its policies last changed.
    revision: u64,
}

/// Gives nothing if the node is gone, or if the watch has yet to bring the result of its last patch.
fn gather(name: &Name, term: &Term) -> Option<Gathered> {
    let stores = term.replica.stores();
    let node = stores.nodes.get(name).filter(|node| !term.backoffs.is_version_used(&node.object))?;
    Some(Gathered {
        node: node.object.clone(),
        policies: stores.current_policies().clone(),
        inputs: stores.inputs(node, term.rollouts.begin_reconcile(name)),
        revision: node.summary.revision,
    })
}
