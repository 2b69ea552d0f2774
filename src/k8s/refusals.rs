//! Finding the entries for which the API server has refused a patch, as AKS does for a taint of the node's pool.

use std::collections::BTreeSet;

use super::{
    ApiClient,
    nodes::{self, PatchError},
    objects::Node,
};
use crate::plan::{Entry, Name, Part, Plan};

/// Halving finds one entry among 256 in 16 dry runs, so this is enough for a few.
const MAX_DRY_RUNS: usize = 48;

/// A part of a plan that cannot be written.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub entries: Part,
    pub policies: BTreeSet<Name>,
    /// The changes, and what the API server said of them.
    pub message: String,
    /// False if the dry runs ran out before it was tried.
    pub is_confirmed: bool,
}

impl Refusal {
    fn new(plan: &Plan, entries: Part, why: &str) -> Self {
        let changes = plan.changes.iter().filter(|change| entries.contains(&change.entry));
        let names: Vec<String> = changes.map(|change| change.entry.to_string()).collect();
        let message = format!("{} cannot be changed: {why}", names.join(", "));
        Self { policies: plan.policies_behind(&entries), entries, message, is_confirmed: true }
    }
}

/// Finds the parts at fault in a plan that was refused with the words `why`. If it has several and is refused even
/// without any, as when a right is missing, that refusal is the error.
///
/// `plan_without` plans the node with some entries left as they are. `known` is what an earlier search found, and is
/// the answer again if the plan has just those parts.
pub async fn find(
    api: &ApiClient,
    node: &Node,
    why: String,
    known: Vec<Refusal>,
    plan_without: impl Fn(&BTreeSet<Entry>) -> Plan,
) -> Result<Vec<Refusal>, PatchError> {
    let plan = plan_without(&BTreeSet::new());
    let mut parts = plan.parts(&node.node);
    match &parts[..] {
        [] => return Err(PatchError::Refused(why)),
        [only] => return Ok(vec![Refusal::new(&plan, only.clone(), &why)]),
        _ => {}
    }
    if known.len() == parts.len() && known.iter().all(|it| it.is_confirmed && parts.contains(&it.entries)) {
        return Ok(known);
    }
    let mut left_out: BTreeSet<Entry> = parts.iter().flatten().cloned().collect();
    nodes::dry_run(api, node, &plan_without(&left_out)).await?;

    // The search begins at the end. If the dry runs ran out last time, the parts that they did not reach go there.
    fastrand::shuffle(&mut parts);
    parts.sort_by_key(|part| !known.iter().any(|it| it.is_confirmed && it.entries == *part));
    // A taint comes off only in a patch that has the new ones, so those are tried first.
    parts.sort_by_key(|part| plan.puts_a_taint_on(part));
    let (first, second) = parts.split_at(parts.len() / 2);
    let (mut untried, mut refusals) = (vec![first, second], Vec::new());
    // Each batch is tried together with those accepted so far, since annotations may fit one by one but not all at once.
    for _ in 1..MAX_DRY_RUNS {
        let Some(batch) = untried.pop() else { break };
        let still_out = &left_out - &batch.iter().flatten().cloned().collect();
        api.wait_out_throttling().await;
        match (nodes::dry_run(api, node, &plan_without(&still_out)).await, batch) {
            (Ok(()), _) => left_out = still_out,
            (Err(PatchError::Refused(why)), [only]) => refusals.push(Refusal::new(&plan, only.clone(), &why)),
            (Err(PatchError::Refused(_)), _) => {
                let (first, second) = batch.split_at(batch.len() / 2);
                untried.extend([first, second]);
            }
            (Err(other), _) => return Err(other),
        }
    }
    let too_many = "so many other entries are refused that it has yet to be tried alone";
    for part in untried.concat() {
        refusals.push(Refusal { is_confirmed: false, ..Refusal::new(&plan, part, too_many) });
    }
    if refusals.is_empty() { Err(PatchError::Refused(why)) } else { Ok(refusals) }
}
