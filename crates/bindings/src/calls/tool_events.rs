//! MPI_T's events. Each is raised at once, on the thread whose call caused it, so none is ever dropped.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use ferry_core::datatype::{Datatype, Named};
use ferry_core::info::Info;
use ferry_core::tools::{Interest, ToolEvent};
use ferry_core::{Context, Process, locked};

use super::tools::{OrCode, bound_comm, item, new_handle, ready, store};
use crate::abi::ConstantFamily;
use crate::callback::Pass;
use crate::constants::*;
use crate::{Address, Array, Callback, Caller, InOut, Lazy, Outcome, world};

/// Name, elements and description. The elements follow each other without gaps.
const TYPES: [(&str, &[Named], &str); 2] = [
    (
        "message_sent",
        &[Named::UnsignedLongLong, Named::Int, Named::Int],
        "A point-to-point send starts. The elements are its bytes, destination and tag",
    ),
    (
        "collective_started",
        &[Named::UnsignedLongLong],
        "A blocking or nonblocking collective starts. The element is the bytes that monitoring counts for it",
    ),
];

const SOURCES: [(&str, &str); 1] = [("ferry", "The calls of this process, timed by its monotonic clock")];

pub fn t_source_get_num() -> Outcome<usize> {
    ready().map(|()| SOURCES.len())
}

/// Two threads' events may reach their callbacks out of order.
pub fn t_source_get_info(source_index: i32) -> Outcome<(&'static str, &'static str, i32, i64, i64, Info)> {
    let &(name, description) = item(&SOURCES, source_index)?;
    Ok((name, description, T_SOURCE_UNORDERED, 1_000_000_000, i64::MAX, Info::new()))
}

pub fn t_source_get_timestamp(source_index: i32) -> Outcome<i64> {
    item(&SOURCES, source_index).map(|_| ticks())
}

pub fn t_event_get_num() -> Outcome<usize> {
    ready().map(|()| TYPES.len())
}

pub fn t_event_get_index(name: &str) -> Outcome<usize> {
    ready()?;
    names().position(|known| known == name).or_code(T_ERR_INVALID_NAME)
}

pub fn t_event_get_info(
    event_index: i32,
    array_of_datatypes: Lazy<Array<Datatype>>,
    array_of_displacements: Lazy<Array<usize>>,
    num_elements: InOut<usize>,
) -> Outcome<(&'static str, i32, usize, Info, &'static str, i32)> {
    let &(name, elements, description) = item(&TYPES, event_index)?;
    let displacements = (0..elements.len()).map(|index| place(elements, index).start);
    // These fail only if the user asks for nothing: by a null pointer, beside which the length may be garbage.
    let _ = array_of_datatypes.get().and_then(|array| array.fill(elements.iter().copied().map(Datatype::named)));
    let _ = array_of_displacements.get().and_then(|array| array.fill(displacements));
    num_elements.set(elements.len())?;
    Ok((name, T_VERBOSITY_USER_BASIC, 0, Info::new(), description, T_BIND_MPI_COMM))
}

pub fn t_event_handle_alloc(event_index: i32, obj_handle: Address, caller: Caller) -> Outcome<usize> {
    item(&TYPES, event_index)?;
    let (comm, handle) = (bound_comm(obj_handle, caller)?, new_handle());
    let process = world::process()?;
    process.tools().subscribe(Interest::Operations);
    let free_notice = Arc::new(FreeNotice { handle, callback: Mutex::new(None) });
    let topic = (event_index as usize, comm.context().0);
    locked(&REGISTRY).all.insert(handle, EventRegistration { process, topic, callbacks: BTreeMap::new(), free_notice });
    EVER_REGISTERED.store(true, Relaxed);
    Ok(handle)
}

pub fn t_event_handle_free(event_registration: usize, user_data: isize, free_cb_function: Option<Callback>) -> Outcome {
    ready()?;
    let mut registry = locked(&REGISTRY);
    let registration = registry.all.remove(&event_registration).or_code(T_ERR_INVALID_HANDLE)?;
    registry.listening.remove(&(registration.topic, event_registration));
    // The user's function runs when the registration is dropped.
    drop(registry);
    *locked(&registration.free_notice.callback) = free_cb_function.map(|function| (function, user_data));
    Ok(())
}

pub fn t_event_register_callback(handle: usize, safety: i32, user_data: isize, function: Option<Callback>) -> Outcome {
    ready()?;
    let EventRegistry { all, listening } = &mut *locked(&REGISTRY);
    let EventRegistration { topic, callbacks, .. } = all.get_mut(&handle).or_code(T_ERR_INVALID_HANDLE)?;
    match function {
        Some(function) => callbacks.insert(safety, (function, user_data)),
        None => callbacks.remove(&safety),
    };
    if callbacks.is_empty() {
        listening.remove(&(*topic, handle));
    } else {
        listening.insert((*topic, handle));
    }
    Ok(())
}

pub fn check_registration(event_registration: usize) -> Outcome {
    ready()?;
    locked(&REGISTRY).all.get(&event_registration).map(drop).or_code(T_ERR_INVALID_HANDLE)
}

/// No hint means anything to a registration or a callback.
pub fn t_event_handle_set_info(event_registration: usize, _info: Info) -> Outcome {
    check_registration(event_registration)
}

pub fn t_event_handle_get_info(event_registration: usize) -> Outcome<Info> {
    check_registration(event_registration).map(|()| Info::new())
}

pub fn t_event_callback_set_info(event_registration: usize, _cb_safety: i32, info: Info) -> Outcome {
    t_event_handle_set_info(event_registration, info)
}

pub fn t_event_callback_get_info(event_registration: usize, _cb_safety: i32) -> Outcome<Info> {
    t_event_handle_get_info(event_registration)
}

pub fn t_event_read(event_instance: usize, element_index: i32, buffer: Address) -> Outcome {
    let Instance { event, data, .. } = instance(event_instance)?;
    item(TYPES[event].1, element_index)?;
    store(&data[place(TYPES[event].1, element_index as usize)], buffer)
}

pub fn t_event_copy(event_instance: usize, buffer: Address) -> Outcome {
    let Instance { event, data, .. } = instance(event_instance)?;
    let elements = TYPES[event].1;
    store(&data[..place(elements, elements.len() - 1).end], buffer)
}

pub fn t_event_get_timestamp(event_instance: usize) -> Outcome<i64> {
    Ok(instance(event_instance)?.timestamp)
}

pub fn t_event_get_source(event_instance: usize) -> Outcome<i32> {
    instance(event_instance).map(|_| 0)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    TYPES.iter().map(|event| event.0)
}

pub(crate) fn free_all() {
    *locked(&REGISTRY) = EventRegistry::new();
}

pub(crate) fn raise(context: Context, event: ToolEvent) {
    if EVER_REGISTERED.load(Relaxed) {
        deliver(context, event);
    }
}

type EventCallback = (Callback, isize);

/// An event's index, and the context of the communicator that it happens on.
type Topic = (usize, u64);

struct EventRegistry {
    all: BTreeMap<usize, EventRegistration>,
    /// The registrations that have a callback, by topic and handle.
    listening: BTreeSet<(Topic, usize)>,
}

struct EventRegistration {
    process: &'static Process,
    topic: Topic,
    /// By their `MPI_T_cb_safety`.
    callbacks: BTreeMap<i32, EventCallback>,
    free_notice: Arc<FreeNotice>,
}

/// Calls the user's free callback when dropped. Running event callbacks share it, so it comes after the last of them.
struct FreeNotice {
    handle: usize,
    callback: Mutex<Option<EventCallback>>,
}

#[derive(Clone, Copy)]
struct Instance {
    handle: usize,
    event: usize,
    timestamp: i64,
    data: [u8; 16],
}

static EVER_REGISTERED: AtomicBool = AtomicBool::new(false);
static REGISTRY: Mutex<EventRegistry> = Mutex::new(EventRegistry::new());

thread_local! {
    static DELIVERING: Cell<Option<Instance>> = const { Cell::new(None) };
}

impl EventRegistry {
    const fn new() -> Self {
        Self { all: BTreeMap::new(), listening: BTreeSet::new() }
    }

    /// Of each registration, the callback with the lowest safety level that is at least `safety`.
    fn listeners(&self, topic: Topic, safety: i32) -> Vec<(EventCallback, Arc<FreeNotice>)> {
        let concerned = self.listening.range((topic, 0)..=(topic, usize::MAX)).map(|(_, handle)| &self.all[handle]);
        concerned.filter_map(|it| Some((*it.callbacks.range(safety..).next()?.1, it.free_notice.clone()))).collect()
    }
}

impl Drop for EventRegistration {
    fn drop(&mut self) {
        self.process.tools().unsubscribe(Interest::Operations);
    }
}

impl Drop for FreeNotice {
    fn drop(&mut self) {
        if let Some((function, user_data)) = locked(&self.callback).take() {
            let args = [self.handle as i64, encode_safety(function, required_safety()), user_data as i64];
            // SAFETY: these are the arguments of an `MPI_T_event_free_cb_function`.
            unsafe { function.call(&args.map(Pass::Value)) };
        }
    }
}

#[inline(never)]
fn deliver(context: Context, event: ToolEvent) {
    let (event, bytes, rank, tag) = match event {
        ToolEvent::Send { dest, tag, bytes } => (0, bytes, dest as u32, tag as u32),
        ToolEvent::Collective { bytes } => (1, bytes, 0, 0),
    };
    let data = (bytes as u128 | u128::from(rank) << 64 | u128::from(tag) << 96).to_le_bytes();
    let (instance, safety) = (Instance { handle: new_handle(), event, timestamp: ticks(), data }, required_safety());
    let listeners = locked(&REGISTRY).listeners((event, context.0), safety);
    let outer = DELIVERING.replace(Some(instance));
    for ((function, user_data), free_notice) in listeners {
        let args =
            [instance.handle as i64, free_notice.handle as i64, encode_safety(function, safety), user_data as i64];
        // SAFETY: these are the arguments of an `MPI_T_event_cb_function`.
        unsafe { function.call(&args.map(Pass::Value)) };
    }
    DELIVERING.set(outer);
}

/// No lock is held during a callback, so only threads restrict it.
fn required_safety() -> i32 {
    let is_threaded = world::process().is_ok_and(|process| process.engine().is_threaded());
    if is_threaded { T_CB_REQUIRE_THREAD_SAFE } else { T_CB_REQUIRE_NONE }
}

fn encode_safety(function: Callback, safety: i32) -> i64 {
    ConstantFamily::Safety.encode(function.caller.abi, safety.into()).unwrap_or(safety).into()
}

/// An instance is valid only within its callback.
fn instance(handle: usize) -> Outcome<Instance> {
    ready()?;
    DELIVERING.get().filter(|instance| instance.handle == handle).or_code(T_ERR_INVALID_HANDLE)
}

fn place(elements: &[Named], index: usize) -> Range<usize> {
    let start = elements[..index].iter().map(|element| element.size()).sum();
    start..start + elements[index].size()
}

fn ticks() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as i64
}
