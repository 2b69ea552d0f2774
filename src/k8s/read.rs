//! Plain reads of any resource.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Resource, api::ListParams};
use serde::de::DeserializeOwned;

use super::{ApiClient, ApiError, ErrorKind};

/// A type that objects can be read into.
pub trait Object:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl ApiClient {
    /// A cluster-scoped object, or `None` if it does not exist.
    pub async fn get<K: Object>(&self, name: &str) -> Result<Option<K>, ApiError> {
        self.get_from(Api::all(self.client.clone()), name).await
    }

    pub async fn get_in<K>(&self, namespace: &str, name: &str) -> Result<Option<K>, ApiError>
    where
        K: Object<Scope = NamespaceResourceScope>,
    {
        self.get_from(Api::namespaced(self.client.clone(), namespace), name).await
    }

    /// Every object of a kind, in all namespaces.
    pub async fn list<K: Object>(&self) -> Result<Vec<K>, ApiError> {
        self.list_from(Api::all(self.client.clone()), ListParams::default()).await
    }

    /// Every object that has this name, in all namespaces.
    pub async fn list_named<K: Object>(&self, name: &str) -> Result<Vec<K>, ApiError> {
        self.list_from(Api::all(self.client.clone()), by_name(name)).await
    }

    /// The same in one namespace. Unlike a `get`, it takes only the right that a watch does.
    pub async fn list_named_in<K>(&self, namespace: &str, name: &str) -> Result<Vec<K>, ApiError>
    where
        K: Object<Scope = NamespaceResourceScope>,
    {
        self.list_from(Api::namespaced(self.client.clone(), namespace), by_name(name)).await
    }

    pub(super) async fn list_from<K: Object>(
        &self,
        api: Api<K>,
        params: ListParams,
    ) -> Result<Vec<K>, ApiError> {
        let mut objects = Vec::new();
        self.for_each(api, params, |object| objects.push(object)).await?;
        Ok(objects)
    }

    async fn get_from<K: Object>(&self, api: Api<K>, name: &str) -> Result<Option<K>, ApiError> {
        missing_as_none(self.call(&format!("get {}", K::plural(&())), api.get(name)).await)
    }
}

pub(super) fn by_name(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

/// kube's `get_opt` would also give `None` for a path that the server does not know.
pub(super) fn missing_as_none<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
