// What every kernel is given. It declares its own `Sizes`, with nested structs first, each aligned to 16 bytes.

const THREADS = 256u;
const ABSENT = 0xffffffffu;

struct Arguments {
    // Where in its binding each tensor's first element is.
    starts: array<vec4u, 2>,
    scalars: vec4f,
    fifth_scalar: f32,
    // The grid is folded into two dimensions, and so may have more workgroups than these.
    blocks: u32,
    zero: u32,
    @align(16) sizes: Sizes,
}

@group(0) @binding(8) var<uniform> arguments: Arguments;

var<private> block: u32;
var<private> thread: u32;

// The quotient, rounded up.
fn covering(dividend: u32, divisor: u32) -> u32 {
    return select((dividend - 1u) / divisor + 1u, 0u, dividend == 0u);
}
