//! A forked child has none of its parent's threads. This is the only test in its process, as `fork` asks.
#![cfg(target_os = "linux")]

use polyop::{Call, Tensor, ops::MaxPool1d};

fn pools_correctly() -> bool {
    let x = Tensor::from_vec(vec![2.0_f32; 1 << 20], &[16, 1 << 16]).unwrap();
    MaxPool1d::run(MaxPool1d::args(&x, 2))
        .unwrap()
        .out
        .as_slice::<f32>()
        .unwrap()
        .iter()
        .all(|&value| value == 2.0)
}

#[test]
fn a_child_forked_amid_calls_gets_the_cache_and_threads_of_its_own() {
    polyop::set_num_threads(3).unwrap();
    // Another thread is in and out of the cache all the while.
    std::thread::spawn(|| {
        loop {
            std::hint::black_box(polyop::cache_info());
        }
    });
    for _ in 0..30 {
        assert!(pools_correctly());
        let mut status = -1;
        // SAFETY: the child only calls polyop and exits, and the alarm ends it if it hangs.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(30);
                let works = pools_correctly()
                    && std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() >= 3);
                libc::_exit(i32::from(!works));
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    }
}
