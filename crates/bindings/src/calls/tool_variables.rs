//! MPI_T's performance variables, which are those of Open MPI's monitoring component.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Datatype, Named};
use ferry_core::group::Group;
use ferry_core::tools::{CollPattern, CommRecord, Interest, TrafficClass, TrafficCount};
use ferry_core::{Process, locked};

use super::tools::{OrCode, bound_comm, item, new_handle, ready, store};
use crate::constants::*;
use crate::{Address, Caller, Failure, InOut, Outcome, world};

/// The room that the prefix of a file's name has.
const PREFIX_ROOM: usize = libc::PATH_MAX as usize;

#[rustfmt::skip]
const VARIABLES: [(&str, PvarSource, &str); 15] = {
    use {Measure::*, CollPattern::*, TrafficClass::*, PvarSource::*};
    [
        ("pml_monitoring_messages_count", Peers(External, Messages), "Point-to-point messages sent to each rank"),
        ("pml_monitoring_messages_size", Peers(External, Bytes), "Point-to-point bytes sent to each rank"),
        ("osc_monitoring_messages_sent_count", Peers(OneSidedSent, Messages), "One-sided operations on each rank"),
        ("osc_monitoring_messages_sent_size", Peers(OneSidedSent, Bytes), "One-sided bytes sent to each rank"),
        ("osc_monitoring_messages_recv_count", Peers(OneSidedReceived, Messages), "One-sided fetches from each rank"),
        ("osc_monitoring_messages_recv_size", Peers(OneSidedReceived, Bytes), "One-sided bytes fetched from each rank"),
        ("coll_monitoring_messages_count", Peers(Collective, Messages), "Collectives that concerned each rank"),
        ("coll_monitoring_messages_size", Peers(Collective, Bytes), "Bytes of collectives that concerned each rank"),
        ("coll_monitoring_o2a_count", Calls(OneToAll, Messages), "One-to-all collectives with this rank as root"),
        ("coll_monitoring_o2a_size", Calls(OneToAll, Bytes), "Bytes sent as the root of one-to-all collectives"),
        ("coll_monitoring_a2o_count", Calls(AllToOne, Messages), "All-to-one collectives with this rank as root"),
        ("coll_monitoring_a2o_size", Calls(AllToOne, Bytes), "Bytes received as the root of all-to-one collectives"),
        ("coll_monitoring_a2a_count", Calls(AllToAll, Messages), "All-to-all collectives"),
        ("coll_monitoring_a2a_size", Calls(AllToAll, Bytes), "Bytes sent in all-to-all collectives"),
        ("pml_monitoring_flush", Flush, "The prefix of the .prof file that stopping this variable writes"),
    ]
};

type PvarInfo = (&'static str, i32, i32, Datatype, usize, &'static str, i32, bool, bool, bool);

pub fn t_pvar_get_num() -> Outcome<usize> {
    ready().map(|()| VARIABLES.len())
}

pub fn t_pvar_get_index(name: &str, var_class: i32) -> Outcome<usize> {
    ready()?;
    VARIABLES.iter().position(|it| it.0 == name && it.1.class() == var_class).or_code(T_ERR_INVALID_NAME)
}

pub fn t_pvar_get_info(pvar_index: i32) -> Outcome<PvarInfo> {
    let &(name, source, description) = item(&VARIABLES, pvar_index)?;
    let (verbosity, named, bind, is_readonly) = match source {
        PvarSource::Flush => (T_VERBOSITY_USER_BASIC, Named::Char, T_BIND_NO_OBJECT, false),
        _ => (T_VERBOSITY_TUNER_BASIC, Named::UnsignedLongLong, T_BIND_MPI_COMM, true),
    };
    Ok((name, verbosity, source.class(), Datatype::named(named), 0, description, bind, is_readonly, false, false))
}

pub fn t_pvar_session_create() -> Outcome<usize> {
    ready()?;
    let session = new_handle();
    locked(&SESSIONS).insert(session, PvarSession::new());
    Ok(session)
}

pub fn t_pvar_session_free(pe_session: InOut<usize>) -> Outcome {
    ready()?;
    locked(&SESSIONS).remove(&pe_session.get()?).or_code(T_ERR_INVALID_SESSION)?;
    Ok(pe_session.set(0)?)
}

pub fn t_pvar_handle_alloc(pe_session: usize, index: i32, object: Address, caller: Caller) -> Outcome<(usize, usize)> {
    let (&(_, source, _), handle) = (item(&VARIABLES, index)?, new_handle());
    in_session(pe_session, |session| {
        let process = world::process().ok().or_code(T_ERR_NOT_ACCESSIBLE)?;
        let (meter, count) = match source {
            PvarSource::Peers(class, measure) => {
                let ranks = bound_comm(object, caller)?.partners().clone();
                let count = ranks.size();
                (Meter::Peers { class, measure, ranks, frozen: vec![0; count] }, count)
            }
            PvarSource::Calls(pattern, measure) => {
                let record = bound_comm(object, caller)?.record().clone();
                (Meter::Calls { pattern, measure, record, sum: 0, at_start: 0 }, 1)
            }
            PvarSource::Flush => {
                process.tools().monitor.reset();
                (Meter::Flush, PREFIX_ROOM)
            }
        };
        session.insert(handle, PvarHandle { process, meter, is_running: false });
        Ok((handle, count))
    })
}

pub fn t_pvar_handle_free(pe_session: usize, handle: InOut<usize>) -> Outcome {
    let number = handle.get()?;
    in_session(pe_session, |session| session.remove(&number).or_code(T_ERR_INVALID_HANDLE))?;
    Ok(handle.set(0)?)
}

pub fn t_pvar_start(pe_session: usize, handle: usize) -> Outcome {
    with_each(pe_session, handle, PvarHandle::start)
}

pub fn t_pvar_stop(pe_session: usize, handle: usize) -> Outcome {
    with_each(pe_session, handle, PvarHandle::stop)
}

pub fn t_pvar_read(pe_session: usize, handle: usize, buf: Address) -> Outcome {
    with_one(pe_session, handle, |gauge| match gauge.meter {
        Meter::Flush => {
            let prefix = gauge.process.tools().monitor.file_prefix();
            store(&[&prefix.as_bytes()[..prefix.len().min(PREFIX_ROOM - 1)], b"\0"].concat(), buf)
        }
        _ => store(&gauge.values().into_iter().flat_map(u64::to_ne_bytes).collect::<Vec<_>>(), buf),
    })
}

/// As in Open MPI, a null pointer writes an empty prefix.
pub fn t_pvar_write(pe_session: usize, handle: usize, buf: Address) -> Outcome {
    with_one(pe_session, handle, |gauge| {
        gauge.check_writable()?;
        // SAFETY: the variable is a string.
        let prefix = (!buf.is_null()).then(|| unsafe { CStr::from_ptr(buf.cast()) }.to_string_lossy());
        gauge.process.tools().monitor.set_file_prefix(prefix.unwrap_or_default().into());
        Ok(())
    })
}

pub fn t_pvar_reset(pe_session: usize, handle: usize) -> Outcome {
    with_each(pe_session, handle, |gauge| match gauge.check_writable() {
        Err(_) if handle == T_PVAR_ALL_HANDLES as usize => Ok(()),
        checked => checked.map(|()| gauge.process.tools().monitor.set_file_prefix(String::new())),
    })
}

pub fn t_pvar_readreset(pe_session: usize, handle: usize) -> Outcome {
    with_one(pe_session, handle, |gauge| gauge.check_writable().and(Err(Failure::from_constant(T_ERR_PVAR_NO_ATOMIC))))
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    VARIABLES.iter().map(|variable| variable.0)
}

pub(crate) fn free_all() {
    locked(&SESSIONS).clear();
}

#[derive(Clone, Copy)]
enum PvarSource {
    Peers(TrafficClass, Measure),
    Calls(CollPattern, Measure),
    Flush,
}

#[derive(Clone, Copy)]
enum Measure {
    Messages,
    Bytes,
}

type PvarSession = BTreeMap<usize, PvarHandle>;

/// An `MPI_T_pvar_handle`. The library keeps its counters only while some handle is started.
struct PvarHandle {
    process: &'static Process,
    meter: Meter,
    is_running: bool,
}

enum Meter {
    /// Shows the library's own totals, as they were when it was last running.
    Peers {
        class: TrafficClass,
        measure: Measure,
        ranks: Group,
        frozen: Vec<u64>,
    },
    /// Adds up what happens while it is running.
    Calls {
        pattern: CollPattern,
        measure: Measure,
        record: Arc<CommRecord>,
        sum: u64,
        at_start: u64,
    },
    Flush,
}

static SESSIONS: Mutex<BTreeMap<usize, PvarSession>> = Mutex::new(BTreeMap::new());

impl PvarSource {
    fn class(self) -> i32 {
        match self {
            Self::Peers(..) => T_PVAR_CLASS_SIZE,
            Self::Calls(_, Measure::Messages) => T_PVAR_CLASS_COUNTER,
            Self::Calls(_, Measure::Bytes) => T_PVAR_CLASS_AGGREGATE,
            Self::Flush => T_PVAR_CLASS_GENERIC,
        }
    }
}

impl Measure {
    fn of(self, tally: TrafficCount) -> u64 {
        match self {
            Self::Messages => tally.messages,
            Self::Bytes => tally.bytes,
        }
    }
}

impl PvarHandle {
    fn start(&mut self) -> Outcome {
        if std::mem::replace(&mut self.is_running, true) {
            return Ok(());
        }
        self.process.tools().subscribe(Interest::Counts);
        match &mut self.meter {
            Meter::Peers { .. } => {}
            Meter::Calls { pattern, measure, record, at_start, .. } => *at_start = measure.of(record.tally(*pattern)),
            Meter::Flush => self.process.tools().monitor.cancel_output_at_finalize(),
        }
        Ok(())
    }

    fn stop(&mut self) -> Outcome {
        let (values, monitor) = (self.values(), &self.process.tools().monitor);
        if !std::mem::take(&mut self.is_running) {
            return Ok(());
        }
        self.process.tools().unsubscribe(Interest::Counts);
        match &mut self.meter {
            Meter::Peers { frozen, .. } => *frozen = values,
            Meter::Calls { sum, .. } => *sum = values[0],
            Meter::Flush if monitor.file_prefix().is_empty() => monitor.reset(),
            Meter::Flush => {
                self.process.tools().monitor.write_prof_file().ok().or_code(T_ERR_INVALID)?;
                monitor.reset();
            }
        }
        Ok(())
    }

    fn values(&self) -> Vec<u64> {
        match &self.meter {
            Meter::Peers { frozen, .. } if !self.is_running => frozen.clone(),
            Meter::Peers { class, measure, ranks, .. } => {
                ranks.iter().map(|peer| measure.of(self.process.tools().monitor.shown(*class, peer))).collect()
            }
            Meter::Calls { sum, .. } if !self.is_running => vec![*sum],
            Meter::Calls { pattern, measure, record, sum, at_start } => {
                vec![sum + measure.of(record.tally(*pattern)).saturating_sub(*at_start)]
            }
            Meter::Flush => Vec::new(),
        }
    }

    fn check_writable(&self) -> Outcome {
        super::tools::require(matches!(self.meter, Meter::Flush), T_ERR_PVAR_NO_WRITE)
    }
}

impl Drop for PvarHandle {
    fn drop(&mut self) {
        if self.is_running {
            self.process.tools().unsubscribe(Interest::Counts);
        }
    }
}

fn in_session<T>(session: usize, work: impl FnOnce(&mut PvarSession) -> Outcome<T>) -> Outcome<T> {
    ready()?;
    work(locked(&SESSIONS).get_mut(&session).or_code(T_ERR_INVALID_SESSION)?)
}

fn with_one(session: usize, handle: usize, work: impl FnOnce(&mut PvarHandle) -> Outcome) -> Outcome {
    in_session(session, |session| work(session.get_mut(&handle).or_code(T_ERR_INVALID_HANDLE)?))
}

/// The handle may be `MPI_T_PVAR_ALL_HANDLES`.
fn with_each(session: usize, handle: usize, work: impl FnMut(&mut PvarHandle) -> Outcome) -> Outcome {
    if handle != T_PVAR_ALL_HANDLES as usize {
        return with_one(session, handle, work);
    }
    in_session(session, |session| session.values_mut().try_for_each(work))
}
