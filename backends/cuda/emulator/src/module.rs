//! One kernel, compiled by the host's C++ compiler. Modules are kept beside the test's program, by a hash of their source.

use std::{
    ffi::{CStr, c_char},
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use libloading::Library;
use polyop_cuda::seam::{Grid, Source, files};

/// The shared memory that a block may have without opting in, and with it, as on an H100.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;
pub(crate) const OPT_IN_SHARED_BYTES: usize = 227 << 10;

/// The most that a kernel's parameters may take.
const MOST_PARAMETER_BYTES: usize = 4 << 10;

const KERNEL_FLAGS: &str = "-std=c++17 -w -fno-math-errno -fno-strict-aliasing -fvisibility=hidden -nostdlib";

/// The usual build checks each access. It fuses multiplications with additions wherever it can, as NVRTC does.
const CHECKED_FLAGS: &str =
    "-O1 -fsanitize=alignment,null,bounds -fexpensive-optimizations -ffp-contract=fast";

/// This one reports each access to `traffic.h`. It is not optimized, so that a vector stays one access.
const TRACED_FLAGS: &str = "-O0 -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0";

/// The flags for the host's fused multiply-add and its conversions of f16, where those are optional.
fn host_flags() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
        return "-mfma -mf16c";
    }
    ""
}

/// What the accesses of warps have cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Traffic {
    /// The different bytes of global memory that each access asked for.
    pub used_bytes: u64,
    /// The bytes of the 32-byte sectors that those lie in.
    pub fetched_bytes: u64,
    /// The extra cycles that shared memory took, because an access had several words in one bank.
    pub bank_conflicts: u64,
}

/// Whether an address is in the device's memory.
pub(crate) type IsGlobal<'a> = &'a dyn Fn(u64) -> bool;

/// What `fibers.cpp` needs in order to run a grid.
#[repr(C)]
struct Launch<'a> {
    kernel: usize,
    arguments: *const u8,
    blocks: u32,
    threads: u32,
    dynamic_bytes: u32,
    /// It chooses the order of the blocks, warps and lanes.
    order: u32,
    /// The static shared memory.
    shared: usize,
    shared_end: usize,
    /// Where a traced module adds its counts.
    traffic: Option<&'a mut Traffic>,
    /// It is called with `memory` and an address.
    is_global: extern "C" fn(&IsGlobal<'_>, u64) -> bool,
    memory: &'a IsGlobal<'a>,
}

/// The struct of `entry.h`.
#[repr(C)]
struct Entry {
    call: usize,
    argument_bytes: usize,
    shared: usize,
    shared_end: usize,
}

type RunGrid = unsafe extern "C" fn(&mut Launch<'_>) -> *const c_char;

/// Makes a file in one step, unless it is there, so that processes can share the folder.
fn ensure_file(path: &Path, make: impl FnOnce(&Path)) {
    static DRAFTS: AtomicU32 = AtomicU32::new(0);
    if !path.exists() {
        let draft = path.with_extension(format!("{}-{}", std::process::id(), DRAFTS.fetch_add(1, Relaxed)));
        fs::create_dir_all(path.parent().expect("it is in a folder")).expect("the folder can be made");
        make(&draft);
        fs::rename(draft, path).expect("the folder can be written");
    }
}

fn write(path: &Path, text: &str) {
    ensure_file(path, |draft| fs::write(draft, text).expect("the folder can be written"));
}

fn hashed(contents: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Compiles `text`, which may include files of `folder`.
fn library(folder: &Path, text: &str, flags: &str, linked: Option<&Path>) -> (PathBuf, &'static Library) {
    let source = folder.join(hashed((text, flags, linked))).with_extension("cpp");
    let path = source.with_extension("so");
    write(&source, text);
    ensure_file(&path, |draft| {
        let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
        compiler.args(flags.split_whitespace()).args(["-shared", "-fPIC", "-I"]).arg(folder).arg(&source);
        let output = compiler.args(linked).args(["-lgcc", "-lm", "-o"]).arg(draft).output();
        let output = output.expect("the emulator needs a C++ compiler: install g++, or name one in CXX");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    });
    // SAFETY: it is our own code, with no initializers, and it is never unloaded.
    let library = unsafe { Library::new(&path) }.expect("the module can be loaded");
    (path, Box::leak(Box::new(library)))
}

fn cache() -> PathBuf {
    std::env::current_exe().expect("the test has a path").with_file_name("emulator")
}

/// The fibers' library, and the turn at running a grid.
fn fibers() -> &'static (PathBuf, Mutex<RunGrid>) {
    static FIBERS: OnceLock<(PathBuf, Mutex<RunGrid>)> = OnceLock::new();
    FIBERS.get_or_init(|| {
        let headers =
            [("fragments.h", include_str!("fragments.h")), ("traffic.h", include_str!("traffic.h"))];
        let folder = cache().join(hashed(headers));
        headers.iter().for_each(|(name, text)| write(&folder.join(name), text));
        let (path, library) =
            library(&folder, include_str!("fibers.cpp"), "-std=c++17 -O2 -fcf-protection=none", None);
        // SAFETY: that is the function's type.
        (path, Mutex::new(*unsafe { library.get("run_grid") }.expect("it is exported")))
    })
}

/// Writes out the kernels' files, each as `edit` has it, and gives their folder.
pub(crate) fn unpack(edit: impl Fn(&str, &str) -> String) -> PathBuf {
    let text =
        |path, text| if path == "include/intrinsics.cuh" { include_str!("intrinsics.cuh") } else { text };
    let files: Vec<_> = files().map(|(path, theirs)| (path, edit(path, text(path, theirs)))).collect();
    let folder = cache().join(hashed(&files));
    files.iter().for_each(|(path, text)| write(&folder.join(path), text));
    folder
}

pub(crate) struct Module {
    entry: Entry,
    is_traced: bool,
    /// How many pointers the kernel's arguments start with.
    pub pointers: usize,
}

impl Module {
    pub(crate) fn new(folder: &Path, source: &Source, is_traced: bool) -> Self {
        let text = format!(
            "{}#define KERNEL_INSTANCE {}\n{}",
            source.translation_unit(),
            source.instance,
            include_str!("entry.h")
        );
        let flags =
            [KERNEL_FLAGS, host_flags(), if is_traced { TRACED_FLAGS } else { CHECKED_FLAGS }].join(" ");
        let (_, library) = library(folder, &text, &flags, Some(&fibers().0));
        // SAFETY: that is the function's type in `entry.h`.
        let entry =
            unsafe { library.get::<unsafe extern "C" fn() -> Entry>("entry").expect("it is exported")() };
        Self { entry, is_traced, pointers: source.signature.tensors.len() }
    }

    /// Why a GPU would refuse the launch.
    pub(crate) fn check(&self, grid: Grid, arguments: &[u8], has_opted_in: bool) -> Result<(), String> {
        let (Grid { blocks, threads, shared_bytes }, wanted, given) =
            (grid, self.entry.argument_bytes, arguments.len());
        let shared = self.entry.shared_end - self.entry.shared + shared_bytes as usize;
        if given != wanted || given > MOST_PARAMETER_BYTES {
            Err(format!("the parameters take {wanted} bytes, but the arguments {given}"))
        } else if !(1..=i32::MAX as u32).contains(&blocks)
            || !(1..=1024).contains(&threads)
            || !threads.is_multiple_of(32)
        {
            Err(format!("no grid has {blocks} blocks of {threads} threads"))
        } else if shared > if has_opted_in { OPT_IN_SHARED_BYTES } else { DEFAULT_SHARED_BYTES } {
            Err(format!("a block has no {shared} bytes of shared memory"))
        } else {
            Ok(())
        }
    }

    /// Gives what the accesses have cost, which is nothing unless the module is traced.
    ///
    /// # Safety
    /// The launch must have passed [`Self::check`], and its pointers be valid for what the kernel does.
    pub(crate) unsafe fn run(
        &self,
        grid: Grid,
        arguments: &[u8],
        order: u32,
        memory: IsGlobal<'_>,
    ) -> Result<Traffic, String> {
        extern "C" fn is_global(memory: &IsGlobal<'_>, address: u64) -> bool {
            memory(address)
        }
        let mut traffic = Traffic::default();
        let mut launch = Launch {
            kernel: self.entry.call,
            arguments: arguments.as_ptr(),
            blocks: grid.blocks,
            threads: grid.threads,
            dynamic_bytes: grid.shared_bytes,
            order,
            shared: self.entry.shared,
            shared_end: self.entry.shared_end,
            traffic: self.is_traced.then_some(&mut traffic),
            is_global,
            memory: &memory,
        };
        let run_grid = fibers().1.lock().expect("running a grid does not panic");
        // SAFETY: the caller's promise, and the lock keeps other grids out. A fault is a static string.
        unsafe {
            run_grid(&mut launch)
                .as_ref()
                .map_or(Ok(traffic), |fault| Err(CStr::from_ptr(fault).to_string_lossy().into()))
        }
    }
}
