//! Making and closing windows.

use std::sync::{Arc, Mutex};

use ferry_engine::Runner;
use ferry_transport::shm::Heap;

use super::active_message::AmType;
use super::epoch::Epochs;
use super::fence::DeferredPuts;
use super::hints::NONCONTIGUOUS;
use super::memory::{AlignedPage, PAGE, TargetSegment, WindowMemory};
use super::origin::OriginQueue;
use super::polling::PollCountdown;
use super::remote_access::RdmaWindow;
use super::{Flavor, Window, WindowSegment, WindowTarget, handler, hints};
use crate::datatype::Buffer;
use crate::info::Info;
use crate::{Comm, Result, coll, ensure, ensure_strict, error, shared_region, ulfm};

impl Window {
    /// # Safety
    /// The memory stays valid until the window is closed.
    pub unsafe fn create(comm: &Comm, base: *mut u8, size: usize, unit: isize, hints: Info) -> Result<Self> {
        Self::open(comm, Flavor::Create, WindowSegment::new(base.expose_provenance(), size, unit)?, hints)
    }

    pub fn allocate(comm: &Comm, size: usize, unit: isize, hints: Info) -> Result<Self> {
        Self::open(comm, Flavor::Allocate, WindowSegment::new(0, size, unit)?, hints)
    }

    pub fn allocate_shared(comm: &Comm, size: usize, unit: isize, hints: Info) -> Result<Self> {
        // Programs that only load and store have no use for a unit.
        ensure_strict!(comm.process(), unit != 0, Disp, "the displacement unit is 0");
        let segment = WindowSegment::new(0, size, if unit == 0 { 1 } else { unit })?;
        Self::open(comm, Flavor::Shared, WindowSegment { unit: unit as usize, ..segment }, hints)
    }

    /// A dynamic window spans all addresses, and the target itself confines each access to what it has attached.
    pub fn dynamic(comm: &Comm, hints: Info) -> Result<Self> {
        Self::open(comm, Flavor::Dynamic, WindowSegment::new(0, isize::MAX as usize, 1)?, hints)
    }

    /// # Safety
    /// The memory stays valid until it is detached or the window is closed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        let (mut attached, start) = (self.memory.attached()?, base.expose_provenance());
        let end = start.checked_add(size).filter(|_| start != 0 || size == 0);
        let end = end.ok_or_else(|| error!(RmaAttach, "there is no memory of {size} bytes at {start:#x}"))?;
        let is_apart = !attached.overlaps(start..end);
        ensure_strict!(self, is_apart, RmaAttach, "the {size} bytes at {start:#x} overlap memory that is attached");
        attached.insert(start..end);
        Ok(())
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        let was_attached = self.memory.attached()?.remove(base.addr());
        ensure_strict!(self, was_attached, Base, "no memory is attached at {base:p}");
        Ok(())
    }

    /// Collective. Returns once no rank will touch this one's memory again, even if it fails because one has died.
    pub fn close(&self) -> Result<()> {
        self.check_no_epoch()?;
        let completed = self.end_access().and(self.synchronise());
        // This lets all finish reading the shared memory before it goes. Unlike a barrier, it cannot pair up with the
        // fence of a rank that means to go on using the window.
        let completed = completed.and(coll::all_agree(&self.comm, true).map(drop));
        let stopped = self.handler.map_or(Ok(()), |handler| {
            self.queue.send_control(self.comm.rank(), AmType::Stop);
            self.comm.engine().wait(handler).into_result().map(drop)
        });
        self.abandon_exposure();
        completed.and(stopped).and(self.queue.finish(None))
    }

    fn open(parent: &Comm, flavor: Flavor, mut own: WindowSegment, hints: Info) -> Result<Self> {
        parent.check_intra()?;
        let comm = ulfm::private_comm(parent)?;
        let (process, me) = (comm.process(), comm.rank());
        // The ranks of a shared window load and store anyway, whichever transport carries their messages.
        let is_addressable = if flavor == Flavor::Shared { comm.shares_memory() } else { comm.uses_shm() };
        let on_one_host = is_addressable && !process.params().rma_messages;
        // A rank that waits for a neighbour in vain could not be released by revoking the window's communicator.
        let spans_hosts = !is_addressable && flavor != Flavor::Shared && flavor != Flavor::Dynamic;
        let may_share = spans_hosts && !process.params().rma_messages && !process.is_resilient();
        let neighbourhood = may_share.then(|| comm.neighbourhood()).filter(|it| it.size() > 1);
        // The ranks that share a region with this one.
        let sharers = neighbourhood.as_ref().or((on_one_host || flavor == Flavor::Shared).then_some(&*comm));
        let is_sharer = |rank| sharers.is_some_and(|it| it.group().contains(comm.group().peer(rank)));
        let in_region = flavor == Flavor::Shared || (flavor == Flavor::Allocate && sharers.is_some());

        let mut private = Vec::<AlignedPage>::new();
        if flavor == Flavor::Allocate && !on_one_host {
            let reserved = in_region || private.try_reserve_exact(own.size.div_ceil(PAGE)).is_ok();
            let everywhere = coll::all_agree(&comm, reserved)?;
            ensure!(everywhere, NoMem, "a rank cannot allocate its segment; this one's has {} bytes", own.size);
            own.base = private.as_mut_ptr().expose_provenance();
        }
        let may_spread = flavor != Flavor::Shared || hints.hint(NONCONTIGUOUS) == Some(true);
        // After a death a rank frees its memory without waiting for the others, so they must not have it mapped.
        let maps_blocks = flavor == Flavor::Create && sharers.is_some() && !process.is_resilient();
        let heap = process.engine().host().shared_heap().filter(|_| maps_blocks);
        let in_heap = heap.and_then(|heap| heap.address_of(own.address(0), own.size)).unwrap_or(0) as usize;
        // SAFETY: the buffer is not used.
        let own_bytes = (flavor == Flavor::Create).then(|| unsafe { Buffer::from_raw(own.address(0), own.size) });
        let on_gpu = usize::from(own_bytes.is_some_and(|bytes| bytes.located().device().is_some()));
        let all = coll::allgather_values(&comm, &[[own.base, own.size, own.unit, on_gpu, in_heap, may_spread.into()]])?;
        let is_on_gpu = all.iter().any(|&[.., on_gpu, _, _]| on_gpu == 1);
        let mut segments: Vec<_> =
            all.iter().map(|&[base, size, unit, ..]| WindowSegment { base, size, unit }).collect();
        let mut heap_addresses: Vec<_> = all.iter().map(|&[.., in_heap, _]| in_heap as u64).collect();
        let near = Vec::from_iter((0..comm.size()).filter(|&rank| is_sharer(rank)));
        let has_block = |&rank: &usize| segments[rank].size == 0 || heap_addresses[rank] != 0;
        let is_in_blocks = match heap.zip(sharers).filter(|_| near.iter().all(has_block)) {
            Some((heap, sharers)) => map_blocks(sharers, heap, &near, &mut segments, &heap_addresses)?,
            None => false,
        };
        let alignment = if all.iter().all(|&[.., may_spread]| may_spread == 1) { PAGE } else { 1 };

        let shared_locks = if on_one_host || neighbourhood.is_some() { comm.size() } else { 0 };
        let placed = if in_region { &near[..] } else { &[] };
        let len = lay_out(&mut segments, placed, WindowMemory::preamble_len(shared_locks), alignment);
        let region = sharers.map(|sharers| shared_region::allocate(sharers, len?)).transpose();
        if may_share {
            let everywhere = coll::all_agree(&comm, region.is_ok())?;
            ensure!(everywhere || region.is_err(), NoMem, "the ranks of another host cannot allocate their segments");
        }
        let region = region?;
        for (region, &rank) in region.iter().flat_map(|region| placed.iter().map(move |rank| (region, rank))) {
            heap_addresses[rank] = region.address() + segments[rank].base as u64;
            segments[rank].base += region.as_ptr().expose_provenance();
        }

        let wants_atomics = hints::wants_native_atomics(&hints, process.params());
        let rdma = if is_on_gpu { None } else { RdmaWindow::join(&comm, flavor, segments[me], wants_atomics)? };
        let (is_dynamic, maps_near) = (flavor == Flavor::Dynamic, is_in_blocks || (in_region && shared_locks > 0));
        let all_mapped = maps_near && on_one_host;
        // SAFETY: a segment is called mapped only if it is in this process, where the window holds it or its creator
        // keeps it valid. In a dynamic window, `WindowMemory` confines every access to what is attached.
        let view = |segment, is_mapped| unsafe { TargetSegment::new(segment, is_mapped) };
        let (first, last) = (segments[0], segments[segments.len() - 1]);
        let whole = || WindowSegment { base: first.base, size: last.base + last.size - first.base, unit: 1 };
        let all_segments = (flavor == Flavor::Shared).then(|| view(whole(), true));
        let own = view(WindowSegment { unit: 1, ..segments[me] }, true);
        let memory = Arc::new(WindowMemory::new(own, region, shared_locks, on_one_host, private, is_dynamic));
        let serve = || handler::serve(comm.clone(), memory.clone());
        let handler = (!all_mapped).then(|| process.engine().spawn(comm.lane(), 0, Runner::ProgressThread, serve()));
        let targets = segments.into_iter().enumerate().map(|(rank, segment)| {
            let segment = view(segment, (maps_near && is_sharer(rank)) || (rank == me && !is_dynamic && on_gpu == 0));
            let (access, kernel) = Default::default();
            let is_direct = segment.is_mapped() && !rdma.as_ref().is_some_and(RdmaWindow::has_atomics);
            WindowTarget {
                segment,
                is_direct,
                heap_address: heap_addresses[rank],
                peer: comm.group().peer(rank),
                access,
                kernel,
            }
        });
        let targets = targets.collect();
        Ok(Self {
            flavor,
            is_on_gpu,
            targets,
            all_segments,
            rdma,
            memory,
            epochs: Epochs::default(),
            deferred_puts: DeferredPuts::default(),
            queue: OriginQueue::new(comm.clone(), is_dynamic),
            calls_until_poll: PollCountdown::default(),
            handler,
            hints: Mutex::new(hints),
            owner: 0.into(),
            comm,
        })
    }
}

impl WindowSegment {
    fn new(base: usize, size: usize, unit: isize) -> Result<Self> {
        ensure!(size <= isize::MAX as usize, Size, "the size is {size}, which is more than an address can span");
        ensure!(unit > 0, Disp, "the displacement unit is {unit}; it must be positive");
        Ok(Self { base, size, unit: unit as usize })
    }
}

/// Collective over the `sharers`, which are these ranks of the window. Moves the others' segments, which are memory of
/// `MPI_Alloc_mem` at these addresses of the heap, to where this process sees them. Says whether all of them could.
fn map_blocks(
    sharers: &Comm,
    heap: &Heap,
    ranks: &[usize],
    segments: &mut [WindowSegment],
    addresses: &[u64],
) -> Result<bool> {
    let views: Option<Vec<_>> = ranks.iter().map(|&rank| heap.view(addresses[rank], segments[rank].size)).collect();
    let (all_can, me) = (coll::all_agree(sharers, views.is_some())?, ranks[sharers.rank()]);
    for (&rank, view) in ranks.iter().zip(views.into_iter().flatten()).filter(|&(&rank, _)| all_can && rank != me) {
        segments[rank].base = view.as_ptr().expose_provenance();
    }
    Ok(all_can)
}

/// Sets the bases of these ranks' segments to their offsets in a region, from `start` on, and returns the region's length.
fn lay_out(segments: &mut [WindowSegment], ranks: &[usize], start: usize, alignment: usize) -> Result<usize> {
    ranks.iter().try_fold(start, |end, &rank| {
        segments[rank].base = end.next_multiple_of(alignment);
        let end = segments[rank].base.checked_add(segments[rank].size).filter(|&end| end <= isize::MAX as usize);
        end.ok_or_else(|| error!(NoMem, "the ranks' segments add up to more than an address can span"))
    })
}
