//! Where a thread ran and whose it was: its machine, its service, its container.

use std::collections::{BTreeMap, BTreeSet};

use super::{IdentityId, Profile, table_id};

table_id!(LabelsId, Labels, labels);

pub type Labels = BTreeMap<String, String>;

// The names are OpenTelemetry's, where it has one.
pub const HOST: &str = "host.name";
pub const SERVICE: &str = "service.name";
pub const UNIT: &str = "systemd.unit";
pub const CONTAINER_ID: &str = "container.id";
pub const POD_UID: &str = "k8s.pod.uid";
pub const POD: &str = "k8s.pod.name";
pub const NAMESPACE: &str = "k8s.namespace.name";
pub const CONTAINER: &str = "k8s.container.name";
pub const OWN: [&str; 8] = [HOST, SERVICE, UNIT, CONTAINER_ID, POD_UID, POD, NAMESPACE, CONTAINER];

/// A name as Pyroscope spells it. Two that are equal so are one label.
pub fn without_dots(name: &str) -> String {
    name.replace('.', "_")
}

/// By either spelling of its name.
pub fn get<'a>(labels: &'a Labels, name: &str) -> Option<&'a str> {
    labels.iter().find(|(known, _)| without_dots(known) == without_dots(name)).map(|(_, value)| value.as_str())
}

impl Profile {
    pub fn labels_of(&self, identity: IdentityId) -> &Labels {
        self.labels_by(self[identity].labels)
    }

    pub fn labels_by(&self, id: Option<LabelsId>) -> &Labels {
        static NONE: Labels = Labels::new();
        id.map_or(&NONE, |labels| &self[labels])
    }

    /// As in `worker/12`, after its machine's name if there are several.
    pub fn thread_label(&self, identity: IdentityId) -> String {
        let differs = |host: &&String| self.labels.iter().any(|other| other.get(HOST).is_some_and(|it| it != *host));
        let host = self.labels_of(identity).get(HOST).filter(differs).map(|host| format!("{host}: "));
        format!("{}{}/{}", host.unwrap_or_default(), self[identity].thread_name, self[identity].tid)
    }

    pub fn hosts(&self) -> BTreeSet<&str> {
        self.labels.iter().filter_map(|labels| Some(labels.get(HOST)?.as_str())).collect()
    }
}
