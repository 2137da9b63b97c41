//! An API server for one namespace, with the model as its only client. Time passes on request.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use topo_crds::{Announcement, Condition, PLACEMENT, STALE};
use topo_topology::placement::PodPlan;

use crate::model::{Action, Model, Subject, Write};
use crate::records::{
    Change, ClaimTemplate, Fields, Key, MetadataFields, NodeRecord, NodeReport, PodRecord,
    RemediationState, StoredJob, StoredPod, Update, Version, WorkloadFields, declines_eviction,
};
use crate::settings::{PlacementMode, Settings};
use crate::workload::OwnerKind;

pub const NAMESPACE: &str = "ml";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Pod,
    Node,
    NodeReport,
    Template,
    OwnerRecord(OwnerKind),
    PodView,
    JobView,
    Namespace,
    State,
}

impl Kind {
    pub fn all() -> Vec<Self> {
        let views = [Self::NodeReport, Self::PodView, Self::JobView];
        let links = OwnerKind::ALL.map(Self::OwnerRecord);
        [
            &[
                Self::Pod,
                Self::Node,
                Self::Template,
                Self::Namespace,
                Self::State,
            ][..],
            &views,
            &links,
        ]
        .concat()
    }

    fn key(self, name: &str) -> Key {
        let is_global = matches!(self, Self::Node | Self::NodeReport | Self::Namespace);
        Key::new(if is_global { "" } else { NAMESPACE }, name)
    }
}

pub struct Server {
    pub model: Model,
    pub objects: BTreeMap<(Kind, String), Value>,
    pub events: Vec<Announcement>,
    pub writes: usize,
    /// As a policy might.
    pub refuses_reservations: bool,
    /// How many pods may be ending at once.
    pub disruption_budget: usize,
    pub refuses_job_views: bool,
    pub now: Instant,
    pub start: Instant,
    pub version: u64,
    versions: BTreeMap<(Kind, String), u64>,
    /// What each watch has yet to show.
    backlog: BTreeMap<Kind, VecDeque<Change<Value>>>,
    answers: Vec<(Write, Version)>,
}

impl Server {
    pub fn new() -> Self {
        Self::with_placement(PlacementMode::Off)
    }

    pub fn with_placement(placement: PlacementMode) -> Self {
        let settings = Settings {
            namespace: NAMESPACE.into(),
            agent_labels: vec![("app".into(), "topo".into())],
            domain_labels: vec!["rack".into()],
            sample_interval: Some(5),
            hang_after: topo_formats::Time(Duration::from_secs(300)),
            keep_for: topo_formats::Time(Duration::from_secs(86_400)),
            resource_names: vec![topo_formats::DEFAULT_RESOURCE.into()],
            placement,
            placement_timeout: topo_formats::Time(Duration::from_secs(5)),
            ..Settings::default()
        };
        let start = Instant::now();
        let mut server = Self {
            model: Model::new(Arc::new(settings)),
            objects: BTreeMap::new(),
            events: Vec::new(),
            writes: 0,
            refuses_reservations: false,
            disruption_budget: usize::MAX,
            refuses_job_views: false,
            now: start,
            start,
            version: 0,
            versions: BTreeMap::new(),
            backlog: BTreeMap::new(),
            answers: Vec::new(),
        };
        server.restart();
        server
    }

    /// Null if there is none.
    pub fn get(&self, kind: Kind, name: &str) -> &Value {
        let object = self.objects.get(&(kind, name.into()));
        object.unwrap_or(&Value::Null)
    }

    pub fn names(&self, kind: Kind) -> Vec<String> {
        let keys = self.objects.keys().filter(|(own, _)| *own == kind);
        keys.map(|(_, name)| name.clone()).collect()
    }

    /// Null deletes the object. A write that changes nothing gets no new version, and no echo.
    pub fn put(&mut self, kind: Kind, name: &str, mut object: Value) -> Version {
        let (id, key) = ((kind, name.to_owned()), kind.key(name));
        if *self.get(kind, name) != object {
            self.version += 1;
            if kind == Kind::State && !object.is_null() {
                object["metadata"] = json!({"resourceVersion": self.version.to_string()});
            }
            self.versions.insert(id.clone(), self.version);
            let change = if object.is_null() {
                self.objects.remove(&id);
                Change::Gone(key, Some(self.version))
            } else {
                self.objects.insert(id.clone(), object.clone());
                Change::Put(key, Some(self.version), object)
            };
            self.backlog.entry(kind).or_default().push_back(change);
        }
        self.versions.get(&id).copied()
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        self.put(kind, name, Value::Null);
    }

    pub fn edit(&mut self, kind: Kind, name: &str, change: impl FnOnce(&mut Value)) -> Version {
        let mut object = self.objects.get(&(kind, name.into()))?.clone();
        change(&mut object);
        self.put(kind, name, object)
    }

    /// The watch loses what it had yet to show, and lists instead.
    pub fn relist(&mut self, kind: Kind) {
        let names = self.names(kind);
        let put = |name: &String| Change::Put(kind.key(name), None, self.get(kind, name).clone());
        let end = Change::Listed(names.iter().map(|name| kind.key(name)).collect());
        let changes = names.iter().map(put).chain([end]).collect();
        self.backlog.insert(kind, changes);
    }

    pub fn restart(&mut self) {
        self.model = Model::new(self.model.settings.clone());
        self.model.set_clock(self.start, 0);
        self.answers.clear();
        Kind::all().into_iter().for_each(|kind| self.relist(kind));
    }

    /// Shows the model one change, if this watch has any.
    pub fn deliver(&mut self, kind: Kind) -> Option<()> {
        let change = self.backlog.get_mut(&kind)?.pop_front()?;
        let settings = &self.model.settings;
        let update = match kind {
            Kind::Pod => Update::Pod(read(change, |pod| PodRecord::new(pod, settings))),
            Kind::Node => Update::Node(read(change, |node| Some(NodeRecord::new(&node)))),
            Kind::Template => Update::ClaimTemplate(read(change, ClaimTemplate::new)),
            Kind::NodeReport => Update::NodeReport(read(change, NodeReport::new)),
            Kind::OwnerRecord(kind) => {
                let link = |it: WorkloadFields| it.record(kind);
                Update::OwnerRecord(kind, read(change, link))
            }
            Kind::Namespace => Update::Namespace(read(change, |it: MetadataFields| {
                declines_eviction(&it.metadata).then_some(())
            })),
            Kind::State => Update::RemediationState(read(change, RemediationState::new)),
            Kind::PodView => Update::PodView(read(change, |view| Some(StoredPod::read(&view)))),
            Kind::JobView => Update::JobView(read(change, |view| Some(StoredJob::read(&view)))),
        };
        self.model.update(update, self.now);
        self.model.set_leads(self.model.is_synced(), self.now);
        Some(())
    }

    /// Lets the model look at one object, and carries out its write.
    pub fn work(&mut self) {
        let Some(write) = self.model.next_write(self.now) else {
            return;
        };
        if self.refuses_reservations && matches!(write.action, Action::Reserve(_)) {
            return self.model.failed(write, self.now);
        }
        let name = &*write.subject.key().name;
        let is_refused = match &write.action {
            Action::TryEviction(_) | Action::EvictFor(..) => {
                self.evicted().len() >= self.disruption_budget
            }
            Action::PutJob(..) => self.refuses_job_views,
            Action::PutState(state, _) => {
                self.versions.get(&(Kind::State, name.into())) != Some(&state.version)
            }
            _ => false,
        };
        if is_refused {
            return self.model.refused(write, self.now);
        }
        self.writes += 1;
        let kind = match write.subject {
            Subject::Node(_) | Subject::Reservations(_) | Subject::Wiring(_) => Kind::NodeReport,
            Subject::Gate(_) | Subject::Plan(_) | Subject::Remedy(_) => Kind::Pod,
            Subject::RemediationState(_) => Kind::State,
            Subject::Pod(_) => Kind::PodView,
            Subject::Job(_) => Kind::JobView,
        };
        let version = match &write.action {
            Action::PutPod(view, news) => {
                self.events.extend(news.as_deref().cloned());
                self.apply(kind, name, json!(view))
            }
            Action::PutJob(view, news) => {
                self.events.extend(news.iter().cloned());
                self.apply(kind, name, json!(view))
            }
            Action::Archive(copy, _) => {
                self.put(kind, copy.metadata.name.as_ref().unwrap(), json!(copy));
                self.put(kind, name, Value::Null).and(None)
            }
            Action::Finish(verdicts) => self.edit(kind, name, |job| {
                if !verdicts.is_empty() {
                    job["status"]["verdicts"] = json!(verdicts);
                }
                job["status"]["phase"] = json!("Finished");
            }),
            Action::Delete(_) => self.put(kind, name, Value::Null).and(None),
            Action::Reserve(all) => self.edit(kind, name, |node| {
                node["status"]["reservations"] = json!(all)
            }),
            Action::PutWiring(wiring) => {
                self.edit(kind, name, |node| node["status"]["fabric"] = json!(wiring))
            }
            Action::Release(release) => self.edit(kind, name, |pod| {
                pod["spec"]["schedulingGates"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|gate| gate["name"] != PLACEMENT);
                if let Some(plan) = &release.plan {
                    pod["metadata"]["annotations"][PodPlan::ANNOTATION] =
                        json!(plan).to_string().into();
                }
            }),
            Action::Evict(_) => self.put(kind, name, Value::Null),
            Action::TryEviction(_) => None,
            Action::EvictFor(_, news) => {
                self.events.push(*news.clone());
                self.terminate(name);
                None
            }
            Action::Announce(news) => {
                self.events.push(*news.clone());
                None
            }
            Action::SetCondition(_, condition) => self.edit(kind, name, |pod| {
                pod["status"]["conditions"] = json!([condition])
            }),
            Action::PutState(state, news) => {
                self.events.extend(news.as_deref().cloned());
                let mut object = state.patch();
                object["data"]
                    .as_object_mut()
                    .unwrap()
                    .retain(|_, value| !value.is_null());
                self.put(kind, name, object)
            }
            Action::MarkStale(is_stale) => self.edit(kind, name, |node| {
                let mark = is_stale.then(|| Condition::new(STALE, true, "", ""));
                node["status"]["conditions"] = json!(Vec::from_iter(mark));
            }),
        };
        self.answers.push((write, version));
    }

    /// As server-side apply does, it leaves the owners that another writer has added.
    fn apply(&mut self, kind: Kind, name: &str, mut object: Value) -> Version {
        let before = self.get(kind, name)["metadata"]["ownerReferences"].as_array();
        let is_foreign = |owner: &&Value| owner["kind"] == "Foreign";
        if let Some(Value::Array(owners)) = object["metadata"].get_mut("ownerReferences") {
            owners.extend(before.into_iter().flatten().filter(is_foreign).cloned());
        }
        self.put(kind, name, object)
    }

    pub fn answer(&mut self) {
        for (write, version) in self.answers.drain(..) {
            self.model.done(write, version, self.now);
        }
    }

    pub fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        for _ in 0..50_000 {
            self.answer();
            for kind in Kind::all() {
                while self.deliver(kind).is_some() {}
            }
            let Some(due) = self.model.next_due().filter(|&due| due <= end) else {
                self.now = end;
                return;
            };
            self.now = self.now.max(due);
            self.work();
        }
        panic!("the model does not come to rest");
    }

    /// Neither time nor a restart brings another write.
    #[track_caller]
    pub fn assert_at_rest(&mut self) {
        let (writes, before) = (self.writes, self.objects.clone());
        self.wait(900);
        self.restart();
        self.wait(900);
        for ((kind, name), old) in &before {
            let new = self.get(*kind, name);
            assert!(old == new, "{old}\n{new}");
        }
        assert_eq!((self.writes, self.model.queue.len()), (writes, 0));
    }
}

fn read<F: Fields, T>(change: Change<Value>, record: impl Fn(F) -> Option<T>) -> Change<T> {
    match change {
        Change::Put(key, version, object) => {
            match serde_json::from_str(&object.to_string()).map(record) {
                Ok(Some(record)) => Change::Put(key, version, record),
                Ok(None) => Change::Gone(key, version),
                Err(_) => Change::Malformed(key),
            }
        }
        Change::Gone(key, version) => Change::Gone(key, version),
        Change::Malformed(key) => Change::Malformed(key),
        Change::Listed(keys) => Change::Listed(keys),
    }
}
