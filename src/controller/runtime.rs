//! Runs the reconciles under kube-runtime, which calls the error policy and requeues.
//!
//! kube-runtime passes every request through a timer that ticks in milliseconds, even one that is due at once. That wait
//! would be a tenth of the time from a node's change to its taint. So a reconcile begins as soon as it is triggered, and
//! kube-runtime is handed the one that is under way.
//!
//! kube-runtime looks each request up in a reflector store. One with every node would be a third of the controller's
//! memory, so a node is in it only until its reconcile has been taken over.

use std::{collections::BTreeMap, convert::Infallible, future::ready, sync::Arc};

use futures::{
    FutureExt, Stream, StreamExt,
    channel::mpsc,
    future::{RemoteHandle, join_all},
};
use kube::runtime::{
    applier,
    controller::{self, Action},
    reflector::{self, ObjectRef},
    watcher::Event,
};
use parking_lot::Mutex;
use tracing::Instrument;

use super::{
    reconcile::{error_policy, reconcile},
    term::Term,
    triggers::Slot,
};
use crate::{
    k8s::{nodes::PatchError, objects::Node},
    plan::Name,
};

/// A reconcile that has begun. Dropping this ends it.
struct UnderWay {
    result: RemoteHandle<Result<Action, PatchError>>,
    /// It is freed only once kube-runtime has the result, so a node has one reconcile at a time.
    _slot: Slot,
}

/// Reconciles each node that is triggered or requeued, until the triggers end.
pub async fn reconcile_all(term: &Arc<Term>, triggered: impl Stream<Item = Name>) {
    let under_way = Mutex::new(BTreeMap::<Name, UnderWay>::new());
    let (to_run, running) = mpsc::unbounded();
    let (store, mut writer) = reflector::store();
    writer.apply_watcher_event(&Event::InitDone);
    let writer = Mutex::new(writer);
    let begin = |name: Name| {
        let node = term.replica.stores().nodes.get(&name).map(|node| Node::from(&*node.object));
        if let (Some(slot), Some(node)) = (term.triggers.start(&name), node) {
            let span = tracing::debug_span!("reconcile", node = &*name);
            let (work, result) = reconcile(name.clone(), term.clone()).instrument(span).remote_handle();
            // The receiver lives as long as this closure does.
            let _ = to_run.unbounded_send(work);
            under_way.lock().insert(name.clone(), UnderWay { result, _slot: slot });
            writer.lock().apply_watcher_event(&Event::Apply(node));
        }
        Ok::<_, Infallible>(ObjectRef::<Node>::new(&name))
    };
    let take_over = |node: Arc<Node>, _| {
        let begun = under_way.lock().remove(&node.node.name);
        writer.lock().apply_watcher_event(&Event::Delete(Arc::unwrap_or_clone(node)));
        Box::pin(async move {
            let Some(UnderWay { result, _slot }) = begun else { return Ok(Action::await_change()) };
            result.await
        })
    };
    let results =
        applier(take_over, error_policy, term.clone(), store, triggered.map(begin), Default::default());
    let finished = results.for_each(|result| {
        // `error_policy` has dealt with failed reconciles. A requeue finds none under way, and has to wait for a slot
        // like any other trigger.
        if let Err(controller::Error::ObjectNotFound(node)) = result {
            term.trigger(&term.replica.stores(), &node.name.into());
        }
        ready(())
    });
    let all_finished = async {
        finished.await;
        // At shutdown kube-runtime drops the requests that its timer has yet to pass on, but their patches may be sent.
        let rest = std::mem::take(&mut *under_way.lock());
        join_all(rest.into_values().map(|begun| begun.result)).await;
    };
    tokio::select! {
        biased;
        () = all_finished => {}
        () = running.for_each_concurrent(None, |work| work) => {}
    }
}
