//! Reads the pods and budgets that an [`EvictionEstimate`] asks for.

use std::collections::BTreeMap;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::{
    ApiClient, ApiError, ErrorKind,
    pods::{self, Pod},
};
use crate::rollout::{Budget, EvictionEstimate, Scope, Unlisted};

/// Also shows `each` every pod that is read. A failure is noted in the estimate, and that of the pods is returned too.
pub async fn fill(
    api: &ApiClient,
    estimate: &mut EvictionEstimate,
    mut each: impl FnMut(Pod),
) -> Result<(), ApiError> {
    if estimate.scope == Scope::ClusterAndBudgets {
        let result = budgets(api).await;
        api.log_outcome("list poddisruptionbudgets", &result);
        match result {
            Ok(budgets) => estimate.set_budgets(budgets),
            Err(error) => estimate.budgets_unknown = Some(error.advice),
        }
    }
    let (scope, nodes, no_labels) = (estimate.scope, estimate.nodes(), BTreeMap::new());
    let mut count = |pod: Pod| {
        estimate.count(&pod.pod, pod.metadata.labels.as_ref().unwrap_or(&no_labels));
        each(pod);
    };
    let read = async {
        match scope {
            Scope::NewNode => {
                for node in &nodes {
                    pods::list_cached(api, node).await?.into_iter().for_each(&mut count);
                }
                Ok(())
            }
            Scope::Nodes => pods::for_each_on(api, &nodes, count).await,
            Scope::ManyNodes | Scope::Cluster | Scope::ClusterAndBudgets => {
                pods::for_each_placed(api, count).await
            }
        }
    };
    let result: Result<(), ApiError> = read.await;
    if let Err(error) = &result {
        let is_forbidden = error.kind == ErrorKind::Forbidden;
        estimate.pods_unknown = Some(Unlisted { why: error.advice.clone(), is_forbidden });
    }
    result
}

pub async fn budgets(api: &ApiClient) -> Result<Vec<Budget>, ApiError> {
    Ok(api.list::<PodDisruptionBudget>().await?.iter().map(Budget::from).collect())
}
