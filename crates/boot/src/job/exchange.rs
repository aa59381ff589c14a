//! What ranks ask of their launcher: published values, new jobs and the names of services.

use std::env;

use ferry_system::locked;

use super::{Job, StartedBy};
use crate::protocol::{RankRequest, Reply};
use crate::{App, Error, Result, Spawned};

impl Job {
    /// Makes a value known to the job. If the job has several ranks, all publish the same keys in the same order,
    /// because other launchers exchange values only collectively.
    pub fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        match &self.started_by {
            StartedBy::Ferry(launcher) => launcher.tell(&RankRequest::Publish { key: key.into(), value: value.into() }),
            StartedBy::Foreign(foreign) => foreign.server.put(key, value).and_then(|()| foreign.server.fence()),
            StartedBy::Nobody(values) => {
                locked(values).insert(key.into(), value.into());
                Ok(())
            }
        }
    }

    /// Waits until the rank has published a value under this key.
    pub fn lookup(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        match &self.started_by {
            StartedBy::Ferry(launcher) => launcher.fetch(&RankRequest::Lookup { rank, key: key.into() }),
            StartedBy::Foreign(foreign) => foreign.server.get(rank, key),
            StartedBy::Nobody(values) => {
                let value = locked(values).get(key).cloned();
                value.ok_or_else(|| Error::Refused(format!("rank {rank} has published no {key:?}")))
            }
        }
    }

    /// Starts a new job, whose ranks find `parent` in [`parent`](Self::parent). One rank calls this.
    pub fn spawn(&self, apps: &[App], parent: &[u8]) -> Result<Spawned> {
        let here = env::current_dir()?;
        let mut apps = apps.to_vec();
        for app in &mut apps {
            app.directory = Some(app.directory.as_ref().map_or_else(|| here.clone(), |directory| here.join(directory)));
        }
        match self.launcher()?.ask(&RankRequest::Spawn { apps, parent: parent.into() })? {
            Reply::Spawned(spawned) => Ok(spawned),
            other => Err(other.into()),
        }
    }

    /// Makes a port known to this job and its relatives. Refused if the service already has one.
    pub fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        match &self.started_by {
            StartedBy::Foreign(foreign) => foreign.server.publish_name(service, port),
            _ => self.launcher()?.have_done(&RankRequest::PublishName { service: service.into(), port: port.into() }),
        }
    }

    /// Refused at once if the service is not published.
    pub fn lookup_name(&self, service: &str) -> Result<String> {
        match &self.started_by {
            StartedBy::Foreign(foreign) => foreign.server.lookup_name(service),
            _ => {
                let port = self.launcher()?.fetch(&RankRequest::LookupName { service: service.into() })?;
                Ok(String::from_utf8_lossy(&port).into())
            }
        }
    }

    /// Refused if the service is not published.
    pub fn unpublish_name(&self, service: &str) -> Result<()> {
        match &self.started_by {
            StartedBy::Foreign(foreign) => foreign.server.unpublish_name(service),
            _ => self.launcher()?.have_done(&RankRequest::UnpublishName { service: service.into() }),
        }
    }
}
