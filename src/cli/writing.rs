//! Writing Nodes from the command line, for `release` and `pause --lift`.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use serde::Serialize;

use super::output::{Page, YELLOW, progress_bar, tell};
use crate::{
    k8s::{
        ApiClient,
        nodes::{self, PatchError},
        objects,
        refusals::{self, Refusal},
    },
    plan::{Entry, Name, Node, Plan},
};

const WRITERS: usize = 16;
const ATTEMPTS: usize = 5;

/// A node on which the job is not done.
#[derive(Serialize)]
pub struct Left {
    pub node: Name,
    pub why: String,
    /// The API server refused some of its changes, and the others were made.
    #[serde(skip)]
    pub is_partly_done: bool,
}

impl Left {
    /// Says so if the node's plan cannot be carried out.
    pub fn of(node: &Name, plan: &Plan) -> Option<Self> {
        let why = if plan.unreadable_record.is_some() && !plan.needs_write() {
            "its record is damaged, or from a newer taintkeeper"
        } else if plan.paused && (plan.record.is_some() || !plan.changes.is_empty()) {
            "it is paused; remove its taintkeeper.dev/paused annotation"
        } else {
            return None;
        };
        Some(Self { node: node.clone(), why: why.into(), is_partly_done: false })
    }

    pub fn show(&self, page: &mut Page) {
        let state = if self.is_partly_done { "is only partly done" } else { "is left as it is" };
        page.line(YELLOW, format!("! node {} {state}: {}", self.node, self.why));
    }
}

/// Plans and patches each node, showing progress. Returns those that could not be written.
pub async fn write_all(api: &ApiClient, due: &[&objects::Node], plan: impl Fn(&Node) -> Plan) -> Vec<Left> {
    let bar = progress_bar(due.len());
    let mut results = stream::iter(due).map(|node| write(api, (*node).clone(), &plan)).buffered(WRITERS);
    let mut failed = Vec::new();
    while let Some(result) = results.next().await {
        failed.extend(result.err());
        bar.inc(1);
        if bar.is_hidden() && bar.position().is_multiple_of(500) {
            tell(format!("{} of {} nodes done", bar.position(), due.len()));
        }
    }
    failed
}

/// Writes all that the API server accepts. The node is left if it refuses anything.
async fn write(api: &ApiClient, mut node: objects::Node, plan: impl Fn(&Node) -> Plan) -> Result<(), Left> {
    let name = node.node.name.clone();
    let left = |why: String| Left { node: name.clone(), why, is_partly_done: false };
    let mut refusals = Vec::<Refusal>::new();
    for _ in 0..ATTEMPTS {
        let refused: BTreeSet<Entry> = refusals.iter().flat_map(|it| it.entries.clone()).collect();
        let plan_without = |more: &BTreeSet<Entry>| plan(&node.node).without(&node.node, &(&refused | more));
        let rest = plan_without(&BTreeSet::new());
        if let Some(left) = Left::of(&name, &rest) {
            return Err(left);
        }
        api.wait_out_throttling().await;
        let result = if rest.needs_write() { nodes::patch(api, &node, &rest).await } else { Ok(()) };
        let found = match result {
            Ok(()) if refusals.is_empty() => return Ok(()),
            Ok(()) => {
                let messages: Vec<String> = refusals.into_iter().map(|refusal| refusal.message).collect();
                return Err(Left { is_partly_done: !rest.changes.is_empty(), ..left(messages.join("; ")) });
            }
            Err(PatchError::Refused(why)) => refusals::find(api, &node, why, Vec::new(), plan_without).await,
            Err(other) => Err(other),
        };
        match found {
            Ok(found) => refusals.extend(found),
            Err(PatchError::Gone) => return Ok(()),
            Err(PatchError::Refused(why) | PatchError::Failed(why)) => return Err(left(why)),
            Err(PatchError::Conflict) => match api.get::<objects::Node>(&name).await {
                Ok(Some(newer)) => node = newer,
                Ok(None) => return Ok(()),
                Err(error) => return Err(left(error.to_string())),
            },
        }
    }
    Err(left("it keeps changing; try again".into()))
}
