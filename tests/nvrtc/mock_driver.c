// A libcuda for tests, whose memory is the host's. It runs no kernel. It checks that calls come in its context, and prints
// those that order work. An event completes when its stream is synchronized, and no sooner.
//
// MOCK_VERSION sets its version, and MOCK_FAILURE names a function that fails. MOCK_DEVICES sets the number of devices, of
// which only the first can be opened, and only the second is its peer. With MOCK_POOL, the pool's settings are printed too.
// MOCK_MAJOR sets the devices' compute capability.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void* Handle;
enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE = 100, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_READY = 600, LAUNCH_FAILED = 719 };

static char primary;
static __thread Handle contexts[8];
static __thread int depth;
static size_t streams = 0x100;

// Events are numbered as they are recorded. For each stream, and for the context, this is the last that was waited for.
typedef struct { size_t stream, number; } Event;
static size_t recorded, stream_reached[0x1000], context_reached;

static int fails(const char* function) { return getenv("MOCK_FAILURE") && !strcmp(getenv("MOCK_FAILURE"), function); }
#define MAY_FAIL(code) if (fails(__func__)) return code
#define IN_CONTEXT if (contexts[depth] != &primary) return INVALID_CONTEXT
#define SAY(...) (printf(__VA_ARGS__), fflush(stdout), SUCCESS)

int cuDriverGetVersion(int* version) { return *version = getenv("MOCK_VERSION") ? atoi(getenv("MOCK_VERSION")) : 13000, SUCCESS; }
int cuInit(unsigned flags) { MAY_FAIL(NO_DEVICE); return SUCCESS; }
int cuGetErrorName(int code, const char** name) { return asprintf((char**)name, "error %d", code) < 0; }
int cuDeviceGetCount(int* count) { return *count = getenv("MOCK_DEVICES") ? atoi(getenv("MOCK_DEVICES")) : 1, SUCCESS; }
int cuDeviceCanAccessPeer(int* can, int device, int owner) { return *can = device == 1 && owner == 0, SUCCESS; }
int cuDeviceGet(int* device, int index) { return *device = index, SUCCESS; }
int cuDeviceGetName(char* name, int room, int device) { return snprintf(name, room, "Mock GPU") < 0; }
// Multiprocessors, the two parts of the compute capability, a block's shared memory, and yes to all else.
int cuDeviceGetAttribute(int* value, int which, int device) {
    int major = getenv("MOCK_MAJOR") ? atoi(getenv("MOCK_MAJOR")) : 9;
    return *value = which == 16 ? 132 : which == 75 ? major : which == 97 ? 227 << 10 : which != 76, SUCCESS;
}

int cuDevicePrimaryCtxRetain(Handle* context, int device) { return *context = &primary, SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(int device) { return SUCCESS; }
int cuCtxGetCurrent(Handle* context) { return *context = contexts[depth], SUCCESS; }
int cuCtxSetCurrent(Handle context) { return contexts[depth] = context, SUCCESS; }
int cuCtxPushCurrent_v2(Handle context) { return contexts[++depth] = context, SUCCESS; }
int cuCtxPopCurrent_v2(Handle* context) { return *context = contexts[depth--], SUCCESS; }
int cuCtxSynchronize(void) { IN_CONTEXT; return context_reached = recorded, SAY("synchronize all\n"); }
int cuThreadExchangeStreamCaptureMode(int* mode) { return SUCCESS; }

int cuMemPoolCreate(Handle* pool, const int* properties) {
    IN_CONTEXT;
    *pool = &primary;
    return properties[0] == 1 && properties[2] == 1 && properties[3] == 0 ? SUCCESS : INVALID_VALUE;
}
int cuMemPoolSetAttribute(Handle pool, int which, size_t* value) {
    if (which != 4) return INVALID_VALUE;
    return getenv("MOCK_POOL") ? SAY("release threshold %zu MiB\n", *value >> 20) : SUCCESS;
}
// A descriptor is a location's type, its index, and the flags, of which 3 is reading and writing.
int cuMemPoolSetAccess(Handle pool, const int* descriptor, size_t count) {
    if (count != 1 || descriptor[0] != 1 || descriptor[2] != 3) return INVALID_VALUE;
    return getenv("MOCK_POOL") ? SAY("access for device %d\n", descriptor[1]) : SUCCESS;
}
int cuMemAllocAsync(void** address, size_t bytes, Handle stream) { return *address = aligned_alloc(256, (bytes + 255) / 256 * 256), SUCCESS; }
int cuMemAllocFromPoolAsync(void** address, size_t bytes, Handle pool, Handle stream) {
    IN_CONTEXT;
    MAY_FAIL(OUT_OF_MEMORY);
    return cuMemAllocAsync(address, bytes, stream);
}
int cuMemFreeAsync(void* address, size_t stream) { IN_CONTEXT; return free(address), SAY("free on %#zx\n", stream); }
int cuMemsetD8Async(void* address, unsigned char value, size_t bytes, Handle stream) { IN_CONTEXT; return memset(address, value, bytes), SUCCESS; }
int cuMemcpyAsync(void* to, void* from, size_t bytes, Handle stream) { IN_CONTEXT; return memcpy(to, from, bytes), SUCCESS; }

int cuStreamCreate(size_t* stream, unsigned flags) { IN_CONTEXT; return *stream = streams++, SUCCESS; }
int cuStreamGetCtx(size_t stream, Handle* context) { return *context = stream == 0xbad ? NULL : &primary, SUCCESS; }
int cuStreamDestroy_v2(Handle stream) { IN_CONTEXT; return SUCCESS; }
int cuStreamIsCapturing(Handle stream, int* status) { IN_CONTEXT; return *status = 0, SUCCESS; }
int cuStreamSynchronize(size_t stream) { IN_CONTEXT; return stream_reached[stream] = recorded, SAY("synchronize %#zx\n", stream); }
int cuEventCreate(Event** event, unsigned flags) { IN_CONTEXT; return *event = calloc(1, sizeof(Event)), SUCCESS; }
int cuEventDestroy_v2(Event* event) { IN_CONTEXT; return free(event), SUCCESS; }
int cuEventRecord(Event* event, size_t stream) { IN_CONTEXT; return *event = (Event){stream, ++recorded}, SUCCESS; }
int cuEventQuery(Event* event) { IN_CONTEXT; return event->number <= stream_reached[event->stream] || event->number <= context_reached ? SUCCESS : NOT_READY; }
int cuStreamWaitEvent(size_t stream, Event* event, unsigned flags) { IN_CONTEXT; return SAY("%#zx waits for %#zx\n", stream, event->stream); }

int cuModuleLoadData(const char** module, const char* image) { IN_CONTEXT; return *module = "", memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : SUCCESS; }
int cuModuleGetFunction(char** function, Handle module, const char* name) { IN_CONTEXT; return *function = strdup(name), SUCCESS; }
// Attribute 8 is the most dynamic shared memory.
int cuFuncSetAttribute(const char* function, int which, int value) { IN_CONTEXT; return which == 8 ? SAY("up to %d KiB of shared memory\n", value >> 10) : INVALID_VALUE; }
int cuLaunchKernel(const char* function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned shared, size_t stream, void** parameters, void** extra) {
    IN_CONTEXT;
    MAY_FAIL(LAUNCH_FAILED);
    if (strncmp(function, "_Z", 2) || !blocks || threads % 32) return INVALID_VALUE;
    if (shared) printf("%u threads with %u bytes of shared memory\n", threads, shared);
    return SAY("launch on %#zx\n", stream);
}

// A graph must be a chain of kernel nodes. A node is its position, counted from 1.
typedef struct { const char* function; unsigned grid[3], block[3], shared; void **parameters, **extra; Handle kernel, context; } KernelNode;
static int is_valid(const KernelNode* node) {
    return !strncmp(node->function, "_Z", 2) && node->grid[0] && node->grid[1] * node->grid[2] == 1 && node->block[0] % 32 == 0 && *node->parameters && !node->extra;
}
int cuGraphCreate(size_t** graph, unsigned flags) { IN_CONTEXT; return *graph = calloc(1, sizeof(size_t)), flags ? INVALID_VALUE : SUCCESS; }
int cuGraphAddKernelNode_v2(size_t* node, size_t* graph, const size_t* dependencies, size_t count, const KernelNode* parameters) {
    IN_CONTEXT;
    if (!is_valid(parameters) || count != (*graph > 0) || (count && *dependencies != *graph)) return INVALID_VALUE;
    return *node = ++*graph, SUCCESS;
}
int cuGraphInstantiateWithFlags(size_t* executable, size_t* graph, unsigned long long flags) { IN_CONTEXT; return *executable = *graph, SAY("instantiate %zu nodes\n", *graph); }
int cuGraphExecKernelNodeSetParams_v2(size_t executable, size_t node, const KernelNode* parameters) {
    IN_CONTEXT;
    return is_valid(parameters) && node <= executable ? SAY("update node %zu\n", node) : INVALID_VALUE;
}
int cuGraphLaunch(size_t executable, size_t stream) { IN_CONTEXT; return SAY("launch a graph on %#zx\n", stream); }
int cuGraphExecDestroy(size_t executable) { IN_CONTEXT; return SAY("destroy a graph\n"); }
int cuGraphDestroy(size_t* graph) { IN_CONTEXT; return free(graph), SUCCESS; }
