//! Array sections as `mpi_f08` buffers, such as `a(1:n:2, :)`, which arrive as [array descriptors](super::descriptor).
//!
//! The count and datatype of a call describe the section as if it were contiguous. Before the procedure's body
//! sees them, the arguments are changed into ones that C could have passed.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_core::datatype::{Buffer, Constructor, Datatype, Width};
use ferry_core::engine::Progress;
use ferry_core::{Class, Request, Result, ensure, locked};

use super::copies::original;
pub use super::descriptor::Descriptor;
use super::descriptor::Section;
use crate::abi::{LanguageBinding, ObjectKind};
use crate::call::{Arg, Call, Word};
use crate::convert::FromArg;
use crate::handles::{self};
use crate::procedure::{Procedure, RequestUse, Rule};
use crate::{Caller, entry, handlers, watch, world};

/// How a procedure takes a section that has gaps.
#[derive(Clone, Copy, PartialEq)]
pub enum Gaps {
    /// As a datatype, with no copy.
    Described,
    /// As a contiguous copy, which is copied back when the operation completes.
    Copied,
    /// Only its address matters.
    Ignored,
    Refused,
}

/// The address of an array that has no gaps.
///
/// # Safety
/// The word is the address of a descriptor.
pub unsafe fn whole(descriptor: Word) -> Option<Word> {
    // SAFETY: the caller's promise.
    let section = unsafe { Section::new(descriptor) };
    section.is_contiguous().then_some(section.base)
}

/// As [`entry::enter`], with a descriptor for each choice buffer.
///
/// # Safety
/// As for [`entry::enter`].
#[inline(never)]
pub unsafe fn enter(procedure: &'static Procedure, binding: LanguageBinding, words: &mut [Word], gaps: Gaps) -> i32 {
    // A section is read before the call has begun, and may lie on a GPU whose driver has just come.
    crate::gpu::look_at_new_libraries();
    let given = words.to_vec();
    // SAFETY: the caller's promise. The buffers' words are read only as descriptors.
    let call = unsafe { Call::new(given.as_ptr(), procedure.params, Caller::new(binding)) };
    let mut substitutes = Substitutes::default();
    // SAFETY: as above.
    if let Err(error) = unsafe { substitutes.replace(call, words, gaps) } {
        return handlers::raise(procedure, call, error.into());
    }
    // SAFETY: the substitutes live until the end of this function.
    let code = unsafe { entry::enter(procedure, binding, words.as_ptr()) };
    let copies = std::mem::take(&mut substitutes.copies);
    let request = call.args().last().filter(|last| last.param().rule == Rule::Handle(ObjectKind::Request));
    match request.filter(|_| code == 0 && !copies.is_empty()).and_then(|arg| Request::from_arg(arg).ok()) {
        Some(request) if request != Request::DONE => {
            let progress = if procedure.is_persistent() { Progress::Inactive } else { Progress::Pending };
            locked(&PENDING).push(PendingCopies { request, progress, copies });
            ANY_PENDING.store(true, Relaxed);
            watch::enable_hooks();
        }
        _ => copies.iter().for_each(PackedSection::write_back),
    }
    code
}

/// Before a call that may start persistent requests: refreshes their copies.
#[inline]
pub fn before_call(procedure: &Procedure) {
    if ANY_PENDING.load(Relaxed) && procedure.requests == RequestUse::Starts {
        read_inactive();
    }
}

#[cold]
fn read_inactive() {
    for pending in locked(&PENDING).iter_mut().filter(|pending| pending.progress == Progress::Inactive) {
        pending.copies.iter_mut().for_each(PackedSection::read);
    }
}

/// After any call: writes back the copies of the requests that it completed.
#[inline]
pub fn after_call() {
    if ANY_PENDING.load(Relaxed) {
        write_back_completed();
    }
}

#[cold]
fn write_back_completed() {
    let Ok(process) = world::process() else { return };
    locked(&PENDING).retain_mut(|pending| {
        let now = process.engine().progress_of(pending.request).ok();
        let before = std::mem::replace(&mut pending.progress, now.unwrap_or(Progress::Inactive));
        if pending.progress != before && before != Progress::Complete && pending.progress != Progress::Pending {
            pending.copies.iter().for_each(PackedSection::write_back);
        }
        now.is_some()
    });
}

/// A nonblocking or persistent collective that works on copies.
struct PendingCopies {
    request: Request,
    /// As it was last seen.
    progress: Progress,
    copies: Vec<PackedSection>,
}

static PENDING: Mutex<Vec<PendingCopies>> = Mutex::new(Vec::new());
static ANY_PENDING: AtomicBool = AtomicBool::new(false);

struct PackedSection {
    section: Buffer,
    bytes: Vec<u8>,
    is_written: bool,
}

impl PackedSection {
    fn read(&mut self) {
        self.section.pack(0, &mut self.bytes);
    }

    fn write_back(&self) {
        if self.is_written {
            self.section.unpack(0, &self.bytes);
        }
    }
}

/// What takes the place of the user's arguments.
#[derive(Default)]
struct Substitutes {
    /// The id of a datatype, and the Fortran handle that the call is pointed to.
    datatypes: Vec<(u32, Box<i64>)>,
    copies: Vec<PackedSection>,
}

impl Substitutes {
    /// # Safety
    /// The call's choice buffers are descriptors.
    unsafe fn replace(&mut self, call: Call, words: &mut [Word], gaps: Gaps) -> Result<()> {
        static ONE: i64 = 1;
        for arg in call.args().filter(|arg| arg.param().choice) {
            // SAFETY: the caller's promise.
            let section = unsafe { Section::new(arg.word()) };
            words[arg.position()] = original(section.base);
            match (gaps, arg.link(0).zip(arg.link(1))) {
                _ if section.is_contiguous() => {}
                (Gaps::Ignored, _) => {}
                (Gaps::Described, Some((count, datatype))) => {
                    let described = section.describe(arg, usize::from_arg(count)?, <&Datatype>::from_arg(datatype)?)?;
                    described.commit();
                    let id = handles::insert(described)?.object.id;
                    let handle = Box::new(call.caller.handle_value(ObjectKind::Datatype, id));
                    words[count.position()] = &raw const ONE as Word;
                    words[datatype.position()] = &raw const *handle as Word;
                    self.datatypes.push((id, handle));
                }
                (Gaps::Copied, _) => {
                    let bytes = section.of(Datatype::BYTE.contiguous(section.element_size as i64)?)?;
                    bytes.commit();
                    // SAFETY: the user keeps the section valid until the operation completes.
                    let section = unsafe { Buffer::new(section.base as *const u8, 1, &bytes) }?;
                    let mut copy =
                        PackedSection { bytes: section.to_vec()?, section, is_written: !arg.param().by_value };
                    words[arg.position()] = copy.bytes.as_mut_ptr() as Word;
                    self.copies.push(copy);
                }
                _ => return Err(arg.refuse(Class::Buffer, "is an array section with gaps; it must be contiguous here")),
            }
        }
        Ok(())
    }
}

/// Operations in progress keep their datatypes alive.
impl Drop for Substitutes {
    fn drop(&mut self) {
        for (id, _) in &self.datatypes {
            // SAFETY: only the call that has just returned knew the handle.
            unsafe { handles::take::<Datatype>(*id) };
        }
    }
}

impl Section<'_> {
    /// The whole section, given the datatype of an element.
    fn of(&self, element: Datatype) -> Result<Datatype> {
        self.shape().try_fold(element, |inner, (count, step)| {
            inner.derive(Constructor::Hvector { count: count as i64, length: 1, stride: step as i64 })
        })
    }

    /// The memory that `count` of `datatype` stand for.
    fn describe(&self, arg: Arg, count: usize, datatype: &Datatype) -> Result<Datatype> {
        let element = self.element_size;
        let size = self.shape().map(|(count, _)| count as usize).product::<usize>() * element;
        let (span, bytes) = (datatype.span(count)?, datatype.packed_size(count)?);
        if bytes > 0 && (span.start < 0 || span.end as usize > size) {
            return Err(arg.refuse(Class::Count, format_args!("has {size} bytes, too few for {count} × {datatype}")));
        }
        // Reductions need to know the basic type; anything else can be bytes.
        let basic =
            datatype.basic().filter(|basic| basic.size() == basic.extent() && element.is_multiple_of(basic.size()));
        let unit = basic.map_or(Datatype::BYTE, Datatype::named);
        let layout = datatype.layout()?;
        if bytes == size && layout.is_contiguous(count) {
            return self.of(unit.contiguous((element / unit.size()) as i64)?);
        }
        let (mut lengths, mut displacements, mut aligned) = (Vec::new(), Vec::new(), true);
        layout.runs(0, bytes, |start, len| {
            let (mut at, end) = (start as usize, start as usize + len);
            while at < end {
                let piece = (element - at % element).min(end - at);
                aligned &= piece.is_multiple_of(unit.size());
                lengths.push((piece / unit.size()) as i64);
                displacements.push((self.displacement(at / element) + (at % element) as isize) as i64);
                at += piece;
            }
        });
        ensure!(aligned, Type, "{datatype} splits its basic elements between the elements of an array section");
        Datatype::new(Constructor::Hindexed { lengths, displacements }, vec![unit], Width::Count)
    }

    /// Where an element lies, by its place in array element order.
    fn displacement(&self, index: usize) -> isize {
        let place = |(rest, sum), (count, step): (isize, isize)| (rest / count, sum + rest % count * step);
        self.shape().fold((index as isize, 0), place).1
    }
}
