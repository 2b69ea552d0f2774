//! Who goes first. Each patch here takes 30 ms, as one does on a busy API server.

use std::{convert::Infallible, sync::Arc};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{
    applier,
    controller::{Action, Config},
    reflector::{self, ObjectRef},
    watcher::Event,
};

use super::*;

const NODES: usize = 800;

fn large_cluster() -> FakeApi {
    let api = cluster(&[]);
    (0..NODES).for_each(|i| api.join(&format!("old-{i}")));
    api.fail(PATCH_NODE, Fault::Slow(30));
    api
}

#[tokio::test(start_paused = true)]
async fn a_join_and_a_repair_go_ahead_of_a_rollout() {
    let api = large_cluster();
    let controller = api.start().await;
    api.declare("p", TAINT);
    api.wait_until(1100).await;
    api.join("new");
    api.take_taints_off("old-0");
    api.wait_until(3000).await;
    assert_times(&api.arrivals("/nodes/new?"), &[1100]);
    assert_times(&api.arrivals("/nodes/old-0?"), &[1000, 1100]);
    let patches = api.arrivals(PATCH_NODE);
    assert_eq!((patches.len(), controller.api.metrics.queue_depth.get()), (NODES + 2, 0));
    assert!(patches[NODES] > 2400, "the rollout had 16 patches under way at most");
}

#[tokio::test(start_paused = true)]
async fn a_join_goes_ahead_of_a_mass_repair_and_its_retry_ahead_of_the_others() {
    let api = large_cluster();
    api.declare("p", TAINT);
    let _controller = api.start().await;
    api.wait_until(5000).await;
    api.fail(PATCH_NODE, Fault::Answer(503));
    (0..NODES).for_each(|i| api.take_taints_off(&format!("old-{i}")));
    api.join("new");
    api.wait_until(5400).await;
    api.fail(PATCH_NODE, Fault::Slow(30));
    api.wait_until(10_000).await;
    assert_times(&api.arrivals("/nodes/new?"), &[5000, 5500]);
    assert!((0..NODES).all(|i| api.taints(&format!("old-{i}")) == 1));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_are_deleted_while_they_wait_leave_their_slots_free() {
    let api = large_cluster();
    let _controller = api.start().await;
    api.declare("p", TAINT);
    api.wait_until(1010).await;
    (0..NODES).for_each(|i| api.delete("nodes", &format!("old-{i}")));
    api.join("late");
    api.wait_until(2000).await;
    api.declare("q", "labels: {a: b}");
    api.wait_until(3000).await;
    assert_times(&api.arrivals("/nodes/late?"), &[1010, 2000]);
}

/// This is the reason for `triggers.rs`. If kube-runtime gains priorities, that file can go.
#[tokio::test(start_paused = true)]
async fn kube_runtime_alone_makes_a_join_wait_for_the_whole_rollout() {
    let (store, mut writer) = reflector::store::<Node>();
    writer.apply_watcher_event(&Event::InitDone);
    let mut add = |name: String| {
        let node: Node = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
        writer.apply_watcher_event(&Event::Apply(node.clone()));
        Ok::<_, Infallible>(ObjectRef::from_obj(&node))
    };
    let (rollout, new): (Vec<_>, _) =
        ((0..NODES).map(|i| add(format!("old-{i}"))).collect(), add("new".into()));
    let join = stream::once(async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        new
    });
    let patch = |_, _| {
        Box::pin(async {
            tokio::time::sleep(Duration::from_millis(30)).await;
            Ok::<_, Infallible>(Action::await_change())
        })
    };
    let triggers = stream::iter(rollout).chain(join).chain(stream::pending());
    let config = Config::default().concurrency(16);
    let done = applier(patch, |_, _, _| Action::await_change(), Arc::new(()), store, triggers, config);
    let order: Vec<String> = done.take(NODES + 1).map(|result| result.unwrap().0.name).collect().await;
    assert!(order.iter().position(|name| name == "new") >= Some(NODES - 16));
}
