// What softmax and its gradient are told.
// include include/math.wgsl
// include include/summing.wgsl

const ACROSS = false;

struct Job {
    @align(16) is_log: u32,
}
