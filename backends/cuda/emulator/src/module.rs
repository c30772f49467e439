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
use polyop_cuda::seam::{FILES, Source};

/// What a block may have without asking for more, and what its parameters may take.
const MOST_SHARED_BYTES: usize = 48 << 10;
const MOST_PARAMETER_BYTES: usize = 4 << 10;

const KERNEL_FLAGS: &str = "-std=c++17 -O1 -w -fno-math-errno -fno-strict-aliasing -fvisibility=hidden \
    -fsanitize=alignment,null,bounds -nostdlib";

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Parameter {
    pub size: u32,
    pub is_pointer: u32,
}

#[repr(C)]
struct Entry {
    call: usize,
    parameters: *const Parameter,
    shared: [usize; 2],
}

type RunGrid = unsafe extern "C" fn(usize, *const *const u8, u32, u32, usize, usize, u32) -> *const c_char;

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
        let (path, library) =
            library(&cache(), include_str!("fibers.cpp"), "-std=c++17 -O2 -fcf-protection=none", None);
        // SAFETY: that is the function's type.
        (path, Mutex::new(*unsafe { library.get("run_grid") }.expect("it is exported")))
    })
}

/// Writes out the kernels' files, each as `edit` has it, and gives their folder.
pub(crate) fn unpack(edit: impl Fn(&str, &str) -> String) -> PathBuf {
    let text =
        |path, text| if path == "include/intrinsics.cuh" { include_str!("intrinsics.cuh") } else { text };
    let files: Vec<_> = FILES.iter().map(|&(path, theirs)| (path, edit(path, text(path, theirs)))).collect();
    let folder = cache().join(hashed(&files));
    files.iter().for_each(|(path, text)| write(&folder.join(path), text));
    folder
}

pub(crate) struct Module {
    call: usize,
    pub parameters: Vec<Parameter>,
    shared: [usize; 2],
}

impl Module {
    pub(crate) fn new(folder: &Path, Source { file, instance }: &Source) -> Self {
        let text =
            format!("#include \"{file}\"\n#define KERNEL_INSTANCE {instance}\n{}", include_str!("entry.h"));
        let (_, library) = library(folder, &text, KERNEL_FLAGS, Some(&fibers().0));
        // SAFETY: the types are those of `entry.h`, whose list of parameters ends as it says.
        unsafe {
            let Entry { call, parameters, shared } =
                library.get::<unsafe extern "C" fn() -> Entry>("entry").expect("it is exported")();
            let parameters = (0..).map(|index| *parameters.add(index)).take_while(|it| it.size > 0).collect();
            Self { call, parameters, shared }
        }
    }

    /// Why a GPU would refuse the launch.
    pub(crate) fn check(&self, blocks: u32, threads: u32, arguments: &[Vec<u8>]) -> Result<(), String> {
        let wanted: Vec<_> = self.parameters.iter().map(|it| it.size as usize).collect();
        let given: Vec<_> = arguments.iter().map(Vec::len).collect();
        let shared = self.shared[1] - self.shared[0];
        if given != wanted || given.iter().sum::<usize>() > MOST_PARAMETER_BYTES {
            Err(format!("the parameters take {wanted:?} bytes, but the arguments {given:?}"))
        } else if !(1..=i32::MAX as u32).contains(&blocks)
            || !(1..=1024).contains(&threads)
            || !threads.is_multiple_of(32)
        {
            Err(format!("no grid has {blocks} blocks of {threads} threads"))
        } else if shared > MOST_SHARED_BYTES {
            Err(format!("a block has no {shared} bytes of shared memory"))
        } else {
            Ok(())
        }
    }

    /// # Safety
    /// The launch must have passed [`Self::check`], and its pointers be valid for what the kernel does.
    pub(crate) unsafe fn run(
        &self,
        blocks: u32,
        threads: u32,
        arguments: &[Vec<u8>],
        order: u32,
    ) -> Result<(), String> {
        let pointers: Vec<_> = arguments.iter().map(|bytes| bytes.as_ptr()).collect();
        let run_grid = fibers().1.lock().expect("running a grid does not panic");
        // SAFETY: the caller's promise, and the lock keeps other grids out. A fault is a static string.
        unsafe {
            let fault = run_grid(
                self.call,
                pointers.as_ptr(),
                blocks,
                threads,
                self.shared[0],
                self.shared[1],
                order,
            );
            fault.as_ref().map_or(Ok(()), |fault| Err(CStr::from_ptr(fault).to_string_lossy().into()))
        }
    }
}
