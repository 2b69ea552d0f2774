//! Noticing that etcd was restored from an older copy.
//!
//! A watch goes on from the last version that it saw. If that is now in the future, the API server says nothing until it
//! gets there again, and all that happens meanwhile is missed.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::replica::Replica;
use crate::k8s::{self, objects::is_older};

const LOOK_EVERY: Duration = Duration::from_secs(20);

pub async fn look_out(replica: Arc<Replica>) -> Infallible {
    let mut newest = String::from("0");
    loop {
        sleep(LOOK_EVERY).await;
        for node in replica.stores().nodes.iter() {
            if is_older(&newest, node.object.version()) {
                node.object.version().clone_into(&mut newest);
            }
        }
        // The watches tell of an API server that cannot be reached.
        let Ok(current) = k8s::nodes::current_version(&replica.api).await else { continue };
        if is_older(&current, &newest) {
            replica.update(|stores| stores.is_rolled_back = true);
        }
        newest = current;
    }
}
