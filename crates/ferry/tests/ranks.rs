//! The safe API, on real jobs.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, fs, mem, process, thread};

use ferry::op::{BitOr, Commutative, Max, Replace, Sum};
use ferry::testing::on_ranks;
use ferry::{Any, Class, Comm, Data, Here, LockKind, Mode, Result, wait_any};

/// Has padding, and fields that the compiler reorders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
struct Sparse<T> {
    flag: u8,
    pair: [T; 2],
    id: u16,
}

/// The map `x -> a x + b`. Composition does not commute.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
#[repr(C, align(32))]
struct Affine(u64, u64);

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("dropped");
    }
}

/// Enough values to go by every protocol but the one for short messages.
const LONG: usize = 50_000;

#[test]
fn messages_of_any_length_and_layout_arrive() {
    on_ranks(3, |world| {
        let (left, right) = ring(world);
        for len in [0, 1, LONG] {
            let mut incoming = vec![Sparse::default(); len + 1];
            let status = world.send_receive(&sparse(world.rank(), len), right, &mut incoming, left, 4)?;
            assert_eq!((status.source, status.tag, status.len), (Some(left), 4, len));
            assert_eq!(incoming[..len], sparse(left, len));
        }
        match world.rank() {
            0 => world.send_synchronous(&sparse(0, 9), 2, 5)?,
            1 => assert_eq!(world.try_probe::<u8>(0, 5)?, None),
            _ => {
                assert_eq!(world.probe::<u8>(0, 5)?.len, 9 * (1 + 16 + 2));
                assert_eq!(world.receive_vec::<Sparse<f64>>(Any, Any)?.0, sparse(0, 9));
            }
        }
        world.send(&[1], None, 0)?;
        assert_eq!(world.receive_vec::<u8>(None, 0)?.1.source, None);
        Ok(())
    });
}

#[test]
fn bad_arguments_are_errors_that_name_the_values() {
    on_ranks(1, |world| {
        refused(world.send(&[0], 1, 0), Class::Rank, "no rank 1");
        refused(world.receive(&mut [0], usize::MAX, 0), Class::Rank, "18446744073709551615");
        refused(world.send(&[0], 0, u32::MAX), Class::Tag, "4294967295");
        refused(world.broadcast(&mut [0], 2), Class::Root, "root is 2");
        refused(world.all_reduce(&[1, 2], &mut [0], Sum), Class::Count, "2 values");
        refused(world.all_gather(&[1, 2], &mut [0; 3]), Class::Count, "3 values");
        refused(world.send_receive(&[0_u8; 9], 0, &mut [0; 8], 0, 0), Class::Truncate, "9 bytes");
        world.send(&[0_u8; 3], 0, 0)?;
        refused(world.receive(&mut [0_u16; 2], 0, 0), Class::Type, "3 bytes");
        refused(world.window::<u8>(4)?.write(&[0; 3], 2), Class::RmaRange, "which has 4");
        refused(world.open::<u8>("/no/such/file", Mode::RDONLY).map(drop), Class::NoSuchFile, "/no/such/file");
        refused(ferry::init(), Class::Other, "already");
        Ok(())
    });
}

#[test]
#[expect(clippy::forget_non_drop, reason = "it must stay harmless even if requests gain a destructor")]
fn a_scope_completes_what_was_forgotten_and_cancels_on_failure() {
    on_ranks(3, |world| {
        let (left, right) = ring(world);
        let (own, mut incoming, mut sum) = (sparse(world.rank(), LONG), sparse(9, LONG), [0]);
        world.scope(|scope| {
            mem::forget(scope.receive(&mut incoming, left, 0)?);
            mem::forget(scope.send(&own, right, 0)?);
            mem::forget(scope.all_reduce(&[2], &mut sum, |a: i32, b: i32| a * b)?);
            scope.barrier()?.wait().map(drop)
        })?;
        assert_eq!((incoming, sum), (sparse(left, LONG), [8]));

        let (rank, mut slots) = ([world.rank()], [[9; 2]; 3]);
        world.scope(|scope| {
            let receives = slots.iter_mut().enumerate().map(|(from, slot)| scope.receive(slot, from, 1));
            let mut receives = receives.collect::<Result<Vec<_>>>()?;
            (0..3).try_for_each(|to| scope.send(&rank, to, 1).map(drop))?;
            while let Some(receive) = wait_any(&mut receives) {
                assert!(receive.is_complete()?);
                let (values, status) = receive.wait()?;
                assert_eq!(values, [status.source.unwrap()]);
            }
            Ok(())
        })?;
        assert_eq!(slots, [[0, 9], [1, 9], [2, 9]]);

        let failed = world.scope(|scope| {
            scope.receive(&mut sum, Any, 2)?;
            scope.send(&rank, 3, 0).map(drop)
        });
        refused(failed, Class::Rank, "no rank 3");
        Ok(())
    });
}

#[test]
fn collectives_move_each_part_to_its_place() {
    for ranks in [1, 3, 4] {
        on_ranks(ranks, |world| {
            let (rank, root) = (world.rank(), ranks - 1);
            let everyones: Vec<_> = (0..ranks).flat_map(|rank| sparse(rank, 2)).collect();
            let (mut all, mut own) = (sparse(9, 2 * ranks), sparse(9, 2));
            world.scatter(if rank == root { &everyones } else { &[] }, &mut own, root)?;
            assert_eq!(own, sparse(rank, 2));
            world.gather(&own, &mut all, root)?;
            assert_eq!(all == everyones, rank == root);
            world.all_gather(&own, &mut all)?;
            assert_eq!(all, everyones);
            world.all_to_all(&everyones, &mut all)?;
            assert_eq!(all, own.repeat(ranks));

            let ragged: Vec<_> = (0..ranks).map(|rank| sparse(rank, rank)).collect();
            assert_eq!(world.scatter_vecs(&ragged, root)?, ragged[rank]);
            assert_eq!(world.gather_vecs(&ragged[rank], root)?, if rank == root { &ragged[..] } else { &[] });
            assert_eq!(world.all_to_all_vecs(&ragged)?, vec![ragged[rank].clone(); ranks]);
            let mut copy = ragged[rank].clone();
            world.broadcast_vec(&mut copy, root)?;
            assert_eq!(copy, ragged[root]);
            Ok(())
        });
    }
}

#[test]
fn reductions_keep_the_order_of_ranks() {
    on_ranks(5, |world| {
        let (rank, modulus) = (world.rank(), 1_000_003);
        let compose = |f: Affine, g: Affine| Affine(f.0 * g.0 % modulus, (f.1 * g.0 + g.1) % modulus);
        let of = |rank: usize| Affine(rank as u64 + 2, 1);
        let upto = |end: usize| (0..end).map(of).reduce(compose).unwrap_or(Affine(0, 0));
        for len in [1, LONG] {
            let (own, mut result) = (vec![of(rank); len], vec![Affine(0, 0); len]);
            world.exclusive_scan(&own, &mut result, compose)?;
            assert_eq!(result, vec![upto(rank); len]);
            world.scan(&own, &mut result, compose)?;
            assert_eq!(result, vec![upto(rank + 1); len]);
            world.reduce(&own, &mut result, compose, 1)?;
            assert_eq!(result, vec![upto(if rank == 1 { 5 } else { rank + 1 }); len]);
            world.all_reduce(&own, &mut result, compose)?;
            assert_eq!(result, vec![upto(5); len]);
        }
        assert_eq!(world.all_reduce_value([rank as f32, -1.0], Max)?, [4.0, -1.0]);
        assert_eq!(world.all_reduce_value(rank, Commutative(usize::min))?, 0);
        let (mut bits, mut part) = ([1_u8 << rank], [0]);
        world.all_reduce_in_place(&mut bits, BitOr)?;
        world.reduce_scatter(&[0, 1, 2, 3, 4], &mut part, Sum)?;
        assert_eq!((bits, part), ([31], [5 * rank]));
        Ok(())
    });
}

#[test]
fn communicators_and_topologies_have_the_right_members() {
    on_ranks(6, |world| {
        let rank = world.rank();
        assert_eq!(world.split_by_host()?.size(), 6);
        assert_eq!(world.subset(&[4, 1])?.map(|pair| pair.rank()), [4, 1].iter().position(|&member| member == rank));
        refused(world.grid([2, 2], [false; 2]), Class::Dims, "6 ranks");

        let grid = world.grid([2, 3], [false, true])?;
        let [row, column] = grid.coordinates();
        assert_eq!((grid.rank_at([row, column])?, grid.dimensions()), (rank, [2, 3]));
        assert_eq!(grid.slice([false, true])?.all_reduce_value(row, Sum)?, 3 * row);
        let mut around = [9; 4];
        grid.neighbour_all_gather(&[rank], &mut around)?;
        let (up, down) = if row == 0 { (9, rank + 3) } else { (rank - 3, 9) };
        assert_eq!(around, [up, down, 3 * row + (column + 2) % 3, 3 * row + (column + 1) % 3]);

        let ((left, right), mut got) = (ring(world), [0]);
        world.graph(&[left], &[right])?.neighbour_all_to_all(&[rank], &mut got)?;
        assert_eq!(got, [left]);

        let grid = grid.reordered()?;
        assert_eq!(grid.rank_at(grid.coordinates())?, grid.rank());
        let circle = world.graph(&[left], &[right])?.reordered()?;
        circle.neighbour_all_to_all(&[circle.rank()], &mut got)?;
        assert_eq!(got, [ring(&circle).0]);
        refused(world.reordered(), Class::Topology, "only a grid or a graph");
        Ok(())
    });
}

#[test]
fn two_groups_exchange_across_an_inter_communicator() {
    on_ranks(5, |world| {
        let (rank, side) = (world.rank(), world.rank() % 2);
        let both = world.split(side, 0)?.join(world, 1 - side, 0)?;
        let theirs: Vec<_> = (1 - side..5).step_by(2).collect();
        let ragged: Vec<_> = theirs.iter().map(|&rank| sparse(rank, rank)).collect();
        assert_eq!(both.all_gather_vecs(&sparse(rank, rank))?, ragged);
        assert_eq!(both.all_to_all_vecs(&ragged)?, vec![sparse(rank, rank); theirs.len()]);

        // The odd ranks are served by rank 2, which is rank 1 of the even ones.
        let (mut text, mut sum) = (vec![rank; rank], [0]);
        match rank {
            2 => {
                both.broadcast_vec(&mut text, Here)?;
                assert_eq!(both.gather_vecs(&both.scatter_vecs(&ragged, Here)?, Here)?, ragged);
                both.reduce(&[], &mut sum, Sum, Here)?;
                assert_eq!(both.receive_value::<usize>(1, 0)?.0, sum[0] - 1);
            }
            _ => {
                let root = (side == 1).then_some(1);
                both.broadcast_vec(&mut text, root)?;
                assert_eq!(text, if side == 1 { vec![2, 2] } else { vec![rank; rank] });
                both.gather_vecs(&both.scatter_vecs(&ragged, root)?, root)?;
                both.reduce(&[rank], &mut [], Sum, root)?;
                both.send(&[rank], (rank == 3).then_some(1), 0)?;
            }
        }
        assert_eq!(both.merge(side == 0)?.rank(), [2, 0, 3, 1, 4][rank]);
        refused(both.split(side, 0), Class::Comm, "colour");
        refused(both.scan(&[1], &mut [0], Sum), Class::Comm, "scan");
        refused(both.window::<u8>(1).map(drop), Class::Comm, "inter-communicator");
        refused(world.merge(true), Class::Comm, "not an inter-communicator");
        refused(world.broadcast(&mut [0], Here), Class::Root, "root");
        Ok(())
    });
}

#[test]
fn a_job_spawns_another_and_merges_with_it() {
    on_ranks(2, |world| {
        let (other, is_child) = match world.take_parent() {
            Some(parent) => (parent, true),
            None => {
                refused(world.spawn("/no/such/program", [""; 0], 1), Class::Spawn, "/no/such/program");
                (world.spawn(env::current_exe().unwrap(), env::args_os().skip(1), 3)?, false)
            }
        };
        assert!(world.take_parent().is_none());
        let all = other.merge(is_child)?;
        assert_eq!(all.all_gather_vecs(&[world.size()])?.concat(), [2, 2, 3, 3, 3]);
        all.disconnect().and(other.disconnect())
    });
}

#[test]
fn persistent_operations_run_again_and_again() {
    on_ranks(3, |world| {
        let (rank, (left, right)) = (world.rank(), ring(world));
        for len in [0, 1, LONG] {
            let mut outgoing = world.persistent_send(sparse(9, len), right, 0)?;
            let mut incoming = world.persistent_receive(sparse(9, len + 1), Any, 0)?;
            let mut product = world.persistent_all_reduce(vec![0; len], |a: usize, b: usize| a * b)?;
            let (mut news, mut barrier) = (world.persistent_broadcast(vec![0], 1)?, world.persistent_barrier()?);
            for step in 0..3 {
                outgoing.copy_from_slice(&sparse(rank + step, len));
                product.fill(step);
                news[0] = rank + step;
                world.scope(|scope| {
                    let receive = scope.start(&mut incoming)?;
                    scope.start(&mut outgoing)?;
                    scope.start(&mut product)?;
                    scope.start(&mut barrier)?;
                    assert_eq!(scope.start(&mut news)?.wait()?.0, [1 + step]);
                    assert_eq!(receive.wait()?.0, sparse(left + step, len));
                    Ok(())
                })?;
                assert_eq!(*product, vec![step.pow(3); len]);
            }
        }
        let mut unanswered = world.persistent_receive(vec![0], left, 1)?;
        for _ in 0..2 {
            refused(world.scope(|scope| scope.start(&mut unanswered).and(world.send(&[0], 3, 0))), Class::Rank, "3");
        }
        refused(world.persistent_send(vec![0], 3, 0).map(drop), Class::Rank, "no rank 3");
        Ok(())
    });
}

#[test]
#[expect(clippy::forget_non_drop, reason = "it must stay harmless even if partitions gain a destructor")]
fn partitions_arrive_one_by_one_and_forgotten_ones_too() {
    on_ranks(3, |world| {
        let (rank, (left, right)) = (world.rank(), ring(world));
        for len in [1, LONG / 10] {
            let mut send = world.partitioned_send(4, len, right, 0)?;
            let mut receive = world.partitioned_receive::<Sparse<f64>>(2, 2 * len, left, 0)?;
            for step in 0..2 {
                receive.run(|arrivals| {
                    send.run(|mut partitions| {
                        partitions.iter_mut().for_each(|it| it.copy_from_slice(&sparse(rank + step, len)));
                        partitions.drain(2..).try_for_each(|partition| partition.ready())?;
                        assert_eq!(arrivals.wait(1)?, sparse(left + step, len).repeat(2));
                        assert_eq!(arrivals.get(0)?, None);
                        refused(arrivals.wait(2), Class::Arg, "no partition 2");
                        mem::forget(partitions.pop());
                        world.barrier()
                    })
                })?;
                assert_eq!(*receive, sparse(left + step, len).repeat(4));
            }
        }
        Ok(())
    });
}

#[test]
fn threads_communicate_at_once() {
    on_ranks(2, |world| {
        let threads = [1, 2, 3].map(|step| {
            let comm = world.for_thread();
            thread::spawn(move || {
                let comm = comm.open();
                (0..200).try_fold(0, |total, _| comm.all_reduce_value(step, Sum).map(|sum| total + sum))
            })
        });
        assert_eq!(threads.map(|thread| thread.join().unwrap().unwrap()), [400, 800, 1200]);
        Ok(())
    });
}

#[test]
fn windows_are_written_read_and_updated() {
    on_ranks(3, |world| {
        let (rank, (left, right)) = (world.rank(), ring(world));
        let (mut window, own, mut seen) = (world.window(5)?, sparse(rank, 4), sparse(9, 5));
        window.fence(|epoch| epoch.put(&own, right, 1))?;
        window.read(&mut seen, 0)?;
        assert_eq!(seen, [vec![Sparse::default()], sparse(left, 4)].concat());

        let mut numbers = world.window::<i64>(2)?;
        numbers.fence(|epoch| epoch.accumulate(&[5], 0, 0, Sum))?;
        let won = numbers.lock_all(|epoch| {
            let mut sum = [0];
            epoch.fetch(&mut sum, 0, 0)?;
            assert_eq!((sum, epoch.fetch_and_update(7, 1 + rank % 2, 0, Replace)? % 7), ([15], 0));
            Ok(epoch.compare_and_swap(0, 1, 2, 1)? == 0)
        })?;
        assert_eq!(world.all_reduce_value(u8::from(won), Sum)?, 1);
        refused(numbers.lock(left, LockKind::Shared, |epoch| epoch.put(&[1], right, 0)), Class::RmaSync, "");
        Ok(())
    });
}

#[test]
fn a_read_of_a_window_never_sees_half_a_put() {
    const LEN: usize = 50_000;
    on_ranks(2, |world| {
        let (mut window, mut values) = (world.window::<u64>(LEN)?, vec![0; LEN]);
        for round in 1..=300 {
            if world.rank() == 0 {
                window.read(&mut values, 0)?;
                assert!(values.iter().all(|&value| value == values[0]));
            } else {
                values.fill(round);
                window.lock_all(|epoch| epoch.put(&values, 0, 0))?;
            }
        }
        Ok(())
    });
}

#[test]
fn ranks_write_their_blocks_of_one_file() {
    on_ranks(3, |world| {
        let path = env::temp_dir().join(format!("ferry-blocks-{}", world.all_reduce_value(process::id(), Max)?));
        let (rank, mut column) = (world.rank() as u8, [0; 3]);
        let mut file = world.open::<u8>(&path, Mode::CREATE | Mode::RDWR | Mode::DELETE_ON_CLOSE)?;
        file.write_ordered(&vec![rank; world.rank()])?;
        file.view_block(3, [2, 3], [2, 1], [0, world.rank()])?;
        file.write_all_at(&[10 + rank, 20 + rank], 0)?;
        file.sync()?;
        assert_eq!(fs::read(&path).unwrap(), [1, 2, 2, 10, 11, 12, 20, 21, 22]);
        assert_eq!((file.read_all_at(&mut column, 0)?, column, file.size()?), (2, [10 + rank, 20 + rank, 0], 9));
        file.write_at(&[30 + rank], 1)?;
        assert_eq!((file.read_at(&mut column, 0)?, column), (2, [10 + rank, 30 + rank, 0]));
        file.close()
    });
}

#[test]
fn a_panic_or_an_error_on_one_rank_ends_the_job_and_fails_the_test() {
    let report = |body: fn(&Comm) -> Result<()>| match catch_unwind(|| on_ranks(2, body)) {
        Err(report) => *report.downcast::<String>().unwrap(),
        Ok(()) => String::new(),
    };
    let reports = [
        report(|world| if world.rank() == 1 { panic!("only here") } else { world.barrier() }),
        report(|world| world.all_reduce_value(0, |_: u8, _: u8| panic!("cannot add")).map(drop)),
        report(|world| if world.rank() == 1 { world.send(&[0], 7, 0) } else { world.barrier() }),
        report(|world| {
            let bomb = PanicsWhenDropped;
            let op = move |a: u8, _: u8| (&bomb, a).1;
            catch_unwind(AssertUnwindSafe(|| world.all_reduce_value(0, op))).map_or(Ok(()), |sum| sum.map(drop))
        }),
    ];
    for (report, phrase) in reports.iter().zip(["only here", "cannot add", "no rank 7", "dropped"]) {
        assert!(report.contains(phrase) && report.contains("ferry: rank"), "{report}");
    }
}

fn sparse(rank: usize, len: usize) -> Vec<Sparse<f64>> {
    (0..len).map(|at| Sparse { flag: rank as u8, pair: [at as f64, 0.5], id: at as u16 }).collect()
}

fn ring(world: &Comm) -> (usize, usize) {
    ((world.rank() + world.size() - 1) % world.size(), (world.rank() + 1) % world.size())
}

#[track_caller]
fn refused(outcome: Result<impl Debug>, class: Class, phrase: &str) {
    let error = outcome.unwrap_err();
    assert!(error.class() == class && error.detail().contains(phrase), "{error}");
}
