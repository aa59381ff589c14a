//! Making and closing windows.

use std::sync::{Arc, Mutex, OnceLock};

use super::courier::Courier;
use super::epoch::{Epochs, HoldCell};
use super::fabric::Fabric;
use super::fence::Draft;
use super::hints::NONCONTIGUOUS;
use super::memory::{Memory, PAGE, Page};
use super::order::Kind;
use super::polling::Countdown;
use super::server::Server;
use super::{Flavor, Share, Target, Window};
use crate::info::Info;
use crate::process::Runner;
use crate::{Comm, Result, ensure, error};

impl Window {
    /// # Safety
    /// The memory stays valid until the window is closed.
    pub unsafe fn create(comm: &Comm, base: *mut u8, size: usize, unit: isize, hints: Info) -> Result<Self> {
        Self::open(comm, Flavor::Create, Share::new(base.expose_provenance(), size, unit)?, hints)
    }

    pub fn allocate(comm: &Comm, size: usize, unit: isize, hints: Info) -> Result<Self> {
        Self::open(comm, Flavor::Allocate, Share::new(0, size, unit)?, hints)
    }

    pub fn allocate_shared(comm: &Comm, size: usize, unit: isize, hints: Info) -> Result<Self> {
        // Programs that only load and store have no use for a unit.
        let is_unitless = unit == 0 && !comm.process().is_strict();
        let share = if is_unitless { Share { unit: 0, ..Share::new(0, size, 1)? } } else { Share::new(0, size, unit)? };
        Self::open(comm, Flavor::Shared, share, hints)
    }

    /// A dynamic window spans all addresses, and the target itself holds each access to what it has attached.
    pub fn dynamic(comm: &Comm, hints: Info) -> Result<Self> {
        Self::open(comm, Flavor::Dynamic, Share::new(0, isize::MAX as usize, 1)?, hints)
    }

    /// Collective. Returns once no rank will touch this one's memory again, even if it fails because one has died.
    pub fn close(&self) -> Result<()> {
        self.check_no_epoch()?;
        let completed = self.end_access().and(self.synchronise());
        // This lets all finish reading the shared memory before it goes. Unlike a barrier, it cannot pair up with the
        // fence of a rank that means to go on using the window.
        let completed = completed.and(self.comm.all_agree(true).map(drop));
        let stopped = self.server.map_or(Ok(()), |server| {
            self.courier.tell(self.comm.rank(), Kind::Stop);
            self.comm.process().wait(server).into_result().map(drop)
        });
        self.abandon_exposure();
        completed.and(stopped).and(self.courier.finish(None))
    }

    fn open(parent: &Comm, flavor: Flavor, mut own: Share, hints: Info) -> Result<Self> {
        parent.check_intra()?;
        let comm = parent.brittle_child()?;
        let (process, me) = (comm.process(), comm.rank());
        // The ranks of a shared window load and store anyway, whichever transport carries their messages.
        let is_in_reach = if flavor == Flavor::Shared { comm.shares_memory() } else { comm.uses_shm() };
        let on_one_host = is_in_reach && !process.params().rma_messages;
        let in_region = flavor == Flavor::Shared || (flavor == Flavor::Allocate && on_one_host);

        let mut private = Vec::<Page>::new();
        if flavor == Flavor::Allocate && !in_region {
            let reserved = private.try_reserve_exact(own.size.div_ceil(PAGE)).is_ok();
            ensure!(
                comm.all_agree(reserved)?,
                NoMem,
                "a rank cannot allocate its share; this one's has {} bytes",
                own.size
            );
            own.base = private.as_mut_ptr().expose_provenance();
        }
        let may_spread = flavor != Flavor::Shared || hints.hint(NONCONTIGUOUS) == Some(true);
        let all = comm.allgather_values(&[[own.base, own.size, own.unit, may_spread.into()]])?;
        let mut shares: Vec<_> = all.iter().map(|&[base, size, unit, _]| Share { base, size, unit }).collect();
        let alignment = if all.iter().all(|&[.., may_spread]| may_spread == 1) { PAGE } else { 1 };

        let shared_locks = if on_one_host { comm.size() } else { 0 };
        let placed = if in_region { &mut shares[..] } else { &mut [] };
        let len = lay_out(placed, Memory::preamble_len(shared_locks), alignment)?;
        let region = (on_one_host || in_region).then(|| comm.shared_region(len)).transpose()?;
        if let Some(region) = &region {
            placed.iter_mut().for_each(|share| share.base += region.as_ptr().expose_provenance());
        }

        let fabric = Fabric::join(&comm, flavor, shares[me])?;
        let (is_dynamic, all_direct) = (flavor == Flavor::Dynamic, in_region && on_one_host);
        let memory = Arc::new(Memory::new(region, shared_locks, private, is_dynamic));
        let server = (!all_direct).then(|| {
            process.spawn(comm.lane(), 0, Runner::Helper, Server::new(comm.clone(), memory.clone(), shares[me]).run())
        });
        let targets = shares.into_iter().enumerate().map(|(rank, share)| {
            let peer = comm.group().peer(rank);
            let is_direct = all_direct || (rank == me && !is_dynamic);
            Target { share, peer, is_direct, hold: HoldCell::default(), kernel: OnceLock::new() }
        });
        Ok(Self {
            flavor,
            targets: targets.collect(),
            fabric,
            memory,
            epochs: Epochs::default(),
            draft: Draft::default(),
            courier: Courier::new(comm.clone(), is_dynamic),
            calls_until_poll: Countdown::default(),
            server,
            hints: Mutex::new(hints),
            owner: 0.into(),
            comm,
        })
    }
}

impl Share {
    fn new(base: usize, size: usize, unit: isize) -> Result<Self> {
        ensure!(size <= isize::MAX as usize, Size, "the size is {size}, which is more than an address can span");
        ensure!(unit > 0, Disp, "the displacement unit is {unit}; it must be positive");
        Ok(Self { base, size, unit: unit as usize })
    }
}

/// Sets each share's base to its offset in a region, from `start` on, and returns the region's length.
fn lay_out(shares: &mut [Share], start: usize, alignment: usize) -> Result<usize> {
    shares.iter_mut().try_fold(start, |end, share| {
        share.base = end.next_multiple_of(alignment);
        let end = share.base.checked_add(share.size).filter(|&end| end <= isize::MAX as usize);
        end.ok_or_else(|| error!(NoMem, "the ranks' shares add up to more than an address can span"))
    })
}
