//! Failed requests, classed by what to do next, each with advice for whoever reads it.

use std::{error::Error, io, time::Duration};

use kube::core::Status;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{advice}: {detail}")]
pub struct ApiError {
    pub kind: ErrorKind,
    /// What is wrong and what to do. It is the same on every retry, so it identifies the fault in the log.
    pub advice: String,
    /// The server's own words, or else the root cause.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// The object changed after it was read. Read it again.
    Conflict,
    /// The object does not exist. There is nothing to do.
    NotFound,
    /// The server does not know the resource: its CRD is missing, or the server's address is wrong.
    UnknownPath,
    /// The version to watch from is too old. List again.
    Expired,
    /// A right is missing, or admission forbids it.
    Forbidden,
    /// The server said no for another reason, and will again until someone changes the cluster.
    Refused,
    /// The credentials were not accepted. They may be about to be renewed.
    Unauthorized,
    /// The server is overloaded or failing, or the connection broke. Try the same again later.
    Unavailable,
    /// Nothing came in time, so the connection may be dead without anyone having said so.
    TimedOut,
    /// The answer, or the kubeconfig, cannot be read.
    Unreadable,
}

#[derive(Debug, thiserror::Error)]
#[error("no answer within {0:?}")]
pub(super) struct DeadlineExceeded(pub Duration);

impl ApiError {
    /// `task` completes the sentence "cannot ...", and spells its resource as RBAC does.
    pub(super) fn new(task: &str, server: &http::Uri, error: &kube::Error) -> Self {
        let (kind, advice) = match error {
            kube::Error::Api(status) => classify_status(task, server, status),
            kube::Error::SerdeError(_) => {
                (ErrorKind::Unreadable, format!("cannot {task}: the answer is not understood"))
            }
            _ if causes(error).any(|cause| cause.is::<DeadlineExceeded>()) => (
                ErrorKind::TimedOut,
                format!(
                    "cannot reach the API server at {server}, or it is overloaded; check the network and its health"
                ),
            ),
            _ => (
                if is_timeout(error) { ErrorKind::TimedOut } else { ErrorKind::Unavailable },
                format!(
                    "cannot reach the API server at {server}; check the address, the network and its certificate"
                ),
            ),
        };
        Self { kind, advice, detail: detail(error) }
    }

    pub(super) fn bad_kubeconfig(error: kube::Error) -> Self {
        Self {
            kind: ErrorKind::Unreadable,
            advice: "cannot use the kubeconfig".into(),
            detail: detail(&error),
        }
    }
}

fn classify_status(task: &str, server: &http::Uri, status: &Status) -> (ErrorKind, String) {
    let refuses = || format!("cannot {task}: the API server refuses, for the reason in the detail");
    // A 404 for a missing object names that object. A 404 for a path that the server does not know names nothing.
    let names_an_object = status.details.as_ref().is_some_and(|details| !details.name.is_empty());
    match status.code {
        401 => (
            ErrorKind::Unauthorized,
            format!("the API server at {server} rejects the credentials; renew the kubeconfig or token"),
        ),
        403 => (
            ErrorKind::Forbidden,
            format!("not allowed to {task}; grant that right, as docs/security.md lists it"),
        ),
        404 if names_an_object => {
            (ErrorKind::NotFound, format!("cannot {task}: it does not exist; install or upgrade the chart"))
        }
        404 if task.contains("nodetaintpolicies") => (
            ErrorKind::UnknownPath,
            "the NodeTaintPolicy CRD is not installed; install the chart, or run: \
             taintkeeper crd | kubectl apply --server-side -f -"
                .into(),
        ),
        404 => (
            ErrorKind::UnknownPath,
            format!(
                "cannot {task}: {server} does not know that path; check the server's address in the kubeconfig"
            ),
        ),
        // An admission webhook may deny with 409 too, and reading the object again would not help against that.
        409 if ["Conflict", "AlreadyExists"].contains(&&*status.reason) => (ErrorKind::Conflict, refuses()),
        410 => (ErrorKind::Expired, refuses()),
        408 | 429 | 500.. => (
            ErrorKind::Unavailable,
            format!("the API server at {server} is overloaded or failing; check its health"),
        ),
        _ => (ErrorKind::Refused, refuses()),
    }
}

fn causes(error: &kube::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

fn is_timeout(error: &kube::Error) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|it| it.kind() == io::ErrorKind::TimedOut)
}

fn detail(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} (HTTP {})", status.message, status.code),
        _ => causes(error).last().map_or_else(|| error.to_string(), ToString::to_string),
    }
}
