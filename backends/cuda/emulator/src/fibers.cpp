// Runs the threads of a block as fibers. Each runs as far as it can before the next starts, and a warp does likewise,
// which is the schedule that a missing barrier likes least. The order of blocks, warps and lanes changes from block to
// block.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "fragments.h"
#include "traffic.h"

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK = 64 << 10, MOST_SHARED = 256 << 10, GUARD = 256;

enum class State { Exchanging, AtBarrier, Done };

// A `cp.async` that has not landed. Without a source, it writes zeros.
struct AsyncCopy {
    unsigned char* destination;
    const void* source;
};

// `Launch` in Rust describes this.
struct Launch {
    void (*kernel)(const void*);
    const void* arguments;
    unsigned blocks, threads, dynamic_bytes, order;
    char *shared, *shared_end;
    Traffic* traffic;
    bool (*is_global)(const void* memory, const void* address);
    const void* memory;
};

struct Fiber {
    jmp_buf place;
    State state;
    char* stack;
    // The groups that are committed, the oldest first, and the copies since then.
    std::deque<std::vector<AsyncCopy>> groups;
    std::vector<AsyncCopy> copies;
};

struct Coordinate {
    unsigned x;
};

extern "C" {
Coordinate threadIdx, blockIdx, gridDim;
}

static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler;
static Launch launch;
static TrafficCounter counter;
// The dynamic shared memory, and after it a guard zone that no kernel may write.
alignas(128) static unsigned char dynamic_shared[MOST_SHARED + GUARD];
static const char* fault;
// Counts the turns in which every lane of a warp runs as far as it can.
static unsigned turn;

static void pause_in(State state) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state;
    if (!_setjmp(fiber.place)) {
        _longjmp(scheduler, 1);
    }
}

static void live() {
    for (;;) {
        pause_in(State::Done);
        fibers[threadIdx.x].groups.clear();
        fibers[threadIdx.x].copies.clear();
        launch.kernel(launch.arguments);
    }
}

// A context is slow to switch, so it only starts the fiber.
static __attribute__((noinline)) void resume(unsigned thread) {
    threadIdx.x = thread;
    Fiber& fiber = fibers[thread];
    if (_setjmp(scheduler)) {
        return;
    }
    if (fiber.stack) {
        _longjmp(fiber.place, 1);
    }
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack = new char[STACK];
    context.uc_stack.ss_size = STACK;
    makecontext(&context, live, 0);
    setcontext(&context);
}

// A fiber that faults is never resumed, so it needs a new start.
[[noreturn]] static void fail(const char* why) {
    fault = why;
    _longjmp(scheduler, 1);
}

static unsigned lane() {
    return threadIdx.x % WARP;
}

// What the lanes of a warp leave for each other in one warp-wide instruction. There are two, since a lane may bring its
// next operands before another has read these.
struct Mailbox {
    unsigned words[WARP];
    float a[16][16], b[8][16];
};

// Has `post` fill in this lane's part, waits for the other lanes, and gives what they all have posted.
template <class Post>
static const Mailbox& exchange(Post post) {
    static Mailbox mailboxes[2];
    Mailbox& mailbox = mailboxes[turn % 2];
    post(mailbox);
    pause_in(State::Exchanging);
    return mailbox;
}

static unsigned shuffle(unsigned mask, unsigned value, unsigned source) {
    if (mask != ~0u) {
        fail("a shuffle names only part of its warp");
    }
    return exchange([&](Mailbox& mailbox) { mailbox.words[lane()] = value; }).words[source < WARP ? source : lane()];
}

// The 16 bytes at `offset` in dynamic shared memory.
static unsigned char* shared_chunk(unsigned offset) {
    if (offset % 16 != 0 || offset >= launch.dynamic_bytes) {
        fail("a chunk is misaligned, or beyond its dynamic shared memory");
    }
    return dynamic_shared + offset;
}

static void trace(const void* place, const char* address, unsigned long bytes) {
    auto within = [&](const void* start, unsigned long size) { return uintptr_t(address) - uintptr_t(start) < size; };
    bool is_shared = within(dynamic_shared, MOST_SHARED) || within(launch.shared, launch.shared_end - launch.shared);
    if (is_shared || (!within(fibers[threadIdx.x].stack, STACK) && launch.is_global(launch.memory, address))) {
        counter.record(place, lane(), is_shared, address, bytes);
    }
}

extern "C" {
unsigned char* dynamic_shared_memory() {
    return dynamic_shared;
}

void __syncthreads() {
    pause_in(State::AtBarrier);
}

unsigned __shfl_down_sync(unsigned mask, unsigned value, unsigned distance) {
    return shuffle(mask, value, lane() + distance);
}

unsigned __shfl_xor_sync(unsigned mask, unsigned value, unsigned bits) {
    return shuffle(mask, value, lane() ^ bits);
}

// `mma.m16n8k16` if a register holds two elements, and `mma.m16n8k8` if it holds one.
void warp_mma(const float* a, const float* b, float* sums, unsigned packed) {
    const Mailbox& all = exchange([&](Mailbox& mailbox) {
        for (unsigned index = 0; index < 4 * packed; ++index) {
            auto [m, k] = a_cell(lane(), index, packed);
            mailbox.a[m][k] = a[index];
        }
        for (unsigned index = 0; index < 2 * packed; ++index) {
            auto [n, k] = b_cell(lane(), index, packed);
            mailbox.b[n][k] = b[index];
        }
    });
    for (unsigned index = 0; index < 4; ++index) {
        auto [m, n] = accumulator_cell(lane(), index);
        // The products are exact, and their sum is rounded once.
        double sum = sums[index];
        for (unsigned k = 0; k < 8 * packed; ++k) {
            sum += double(all.a[m][k]) * all.b[n][k];
        }
        sums[index] = sum;
    }
}

void warp_ldmatrix(void* fragments, unsigned offset, bool transposes) {
    counter.record(__builtin_return_address(0), lane(), true, shared_chunk(offset), 16);
    const Mailbox& all = exchange([&](Mailbox& mailbox) { mailbox.words[lane()] = offset; });
    for (unsigned index = 0; index < 8; ++index) {
        auto [source, element] = ldmatrix_cell(lane(), index, transposes);
        memcpy(static_cast<char*>(fragments) + 2 * index, dynamic_shared + all.words[source] + 2 * element, 2);
    }
}

// A copy may land at any time up to its wait. So its destination holds NaN from now on, and gets the data only then.
void cp_async(unsigned offset, const void* source, bool exists) {
    if (exists && uintptr_t(source) % 16 != 0) {
        fail("an access is misaligned, or at a null pointer");
    }
    counter.record(__builtin_return_address(0), lane(), true, shared_chunk(offset), 16);
    counter.record(__builtin_return_address(0), lane(), false, source, exists ? 16 : 0);
    memset(shared_chunk(offset), 0xff, 16);
    fibers[threadIdx.x].copies.push_back({shared_chunk(offset), exists ? source : nullptr});
}

void cp_async_commit() {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.groups.emplace_back().swap(fiber.copies);
}

void land_async_copies(unsigned pending_groups) {
    for (auto& groups = fibers[threadIdx.x].groups; groups.size() > pending_groups; groups.pop_front()) {
        for (auto [destination, source] : groups.front()) {
            source ? memcpy(destination, source, 16) : memset(destination, 0, 16);
        }
    }
}

// A module that is traced was compiled for AddressSanitizer, and so calls these before each access.
#define TRACED(kind, suffix, bytes, ...)                                       \
    void __asan_##kind##suffix##_noabort(const char* address, ##__VA_ARGS__) { \
        trace(__builtin_return_address(0), address, bytes);                    \
    }
#define TRACED_SIZES(kind) \
    TRACED(kind, 1, 1)     \
    TRACED(kind, 2, 2)     \
    TRACED(kind, 4, 4)     \
    TRACED(kind, 8, 8)     \
    TRACED(kind, 16, 16)   \
    TRACED(kind, N, bytes, unsigned long bytes)
TRACED_SIZES(load);
TRACED_SIZES(store);

// The compiler's checks report here.
void __ubsan_handle_type_mismatch_v1() {
    fail("an access is misaligned, or at a null pointer");
}
void __ubsan_handle_out_of_bounds() {
    fail("an index is outside its array");
}
}

// Number `index` of `count` in one of three orders: up, down, and from the middle outwards.
static unsigned ordered(unsigned order, unsigned index, unsigned count) {
    if (order % 3 == 2) {
        return index % 2 ? count / 2 - 1 - index / 2 : count / 2 + index / 2;
    }
    return order % 3 == 1 ? count - 1 - index : index;
}

static bool all_alike(const Fiber* first, unsigned count) {
    return std::all_of(first, first + count, [&](const Fiber& it) { return it.state == first->state; });
}

static void run_warp(unsigned first, unsigned order) {
    Fiber* warp = fibers + first;
    do {
        ++turn;
        for (unsigned lane = 0; lane < WARP && !fault; ++lane) {
            resume(first + ordered(order, lane, WARP));
        }
        if (!fault && !all_alike(warp, WARP)) {
            fault = "some threads of a warp miss a shuffle or a barrier";
        }
        counter.end_turn();
    } while (!fault && warp->state == State::Exchanging);
}

// Gives the fault, if there was one. Only one call may run at a time.
extern "C" const char* run_grid(const Launch* given) {
    launch = *given;
    unsigned blocks = launch.blocks, threads = launch.threads, dynamic_bytes = launch.dynamic_bytes,
             order = launch.order;
    counter.total = launch.traffic;
    gridDim.x = blocks;
    fault = nullptr;
    unsigned char* guard = dynamic_shared + dynamic_bytes;
    for (unsigned thread = 0; thread < threads; ++thread) {
        if (!fibers[thread].stack) {
            resume(thread);
        }
    }
    for (unsigned block = 0; block < blocks && !fault; ++block) {
        blockIdx.x = ordered(order, block, blocks);
        // NaN in every float dtype.
        memset(launch.shared, 0xff, launch.shared_end - launch.shared);
        memset(dynamic_shared, 0xff, dynamic_bytes + GUARD);
        do {
            for (unsigned warp = 0; warp < threads / WARP && !fault; ++warp) {
                run_warp(ordered(order + block, warp, threads / WARP) * WARP, (order + block) / 3);
            }
            if (!fault && !all_alike(fibers, threads)) {
                fault = "some warps of a block miss a barrier";
            }
        } while (!fault && fibers->state != State::Done);
        if (std::count(guard, guard + GUARD, 0xff) != GUARD) {
            fault = "a block writes beyond its dynamic shared memory";
        }
    }
    for (unsigned thread = 0; thread < threads && fault; ++thread) {
        delete[] fibers[thread].stack;
        fibers[thread].stack = nullptr;
    }
    return fault;
}
