/* polyop for C and C++: deep-learning operators on DLPack's tensors. docs/c.md is the manual.
 *
 * An operator and its arguments go by the names that `polyop ops NAME` lists. A function that can fail returns a
 * status; it has then written nothing, unless the status says otherwise. Every function may be called from any thread,
 * and no pointer is kept after a call, except where that is said. */
#ifndef POLYOP_H
#define POLYOP_H

#include <stddef.h>
#include <stdint.h>

#if defined(__has_include) && !defined(DLPACK_DLPACK_H_)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Without DLPack's own header, the part of its ABI that polyop needs. */
#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for a contiguous tensor */
    uint64_t byte_offset;
} DLTensor;
#endif

/* Statuses. A later version may add more. */
typedef int32_t polyop_status;
enum {
    POLYOP_OK = 0,
    POLYOP_INVALID = 1,            /* the request makes no sense on any device */
    POLYOP_UNSUPPORTED = 2,        /* the request is valid, but no implementation takes it */
    POLYOP_OUT_OF_MEMORY = 3,      /* or too small a workspace; a lack of scratch memory may leave a result partly written */
    POLYOP_INDEX_OUT_OF_RANGE = 4, /* an index that was read from a tensor; a result may be partly written */
    POLYOP_DEVICE_FAILED = 5,      /* a result may be partly written */
    POLYOP_INTERNAL = 6            /* a bug in polyop; a result may be partly written */
};

/* The message of this thread's last failure, or "". It stays valid until the thread's next failure. */
const char *polyop_last_error(void);

const char *polyop_version(void);

/* The name of operator number `index`, or NULL after the last. */
const char *polyop_operator_name(size_t index);

/* How many threads a CPU call uses by default, the calling one included. */
polyop_status polyop_set_num_threads(size_t threads);

/* Empties the cache of polyop_call, and frees the workspace of this thread's default handle. */
void polyop_clear_cache(void);

/* ---- Handles: the stream or the threads of a call, and its workspace. NULL is the calling thread's default one. ---- */

typedef struct polyop_handle polyop_handle;

/* A handle may be shared by calls on many threads, but not while it is set or destroyed. */
polyop_status polyop_handle_create(polyop_handle **handle);
void polyop_handle_destroy(polyop_handle *handle);

/* Runs calls on a cudaStream_t, which must outlive the handle and the constants that are used on it. */
polyop_status polyop_handle_set_cuda_stream(polyop_handle *handle, int32_t device, void *stream);

/* Runs CPU calls on `threads` threads of the caller's. `broadcast` calls work(job, index) on any number of them, each
 * with its own index, and returns when all those calls have returned. `pool` is kept until the handle is destroyed. */
typedef void (*polyop_broadcast)(void *pool, void (*work)(void *job, size_t index), void *job);
polyop_status polyop_handle_set_threads(polyop_handle *handle, size_t threads, polyop_broadcast broadcast, void *pool);

/* Uses the memory of a contiguous uint8 tensor for scratch, and never allocates any. Nothing else may use it until the
 * handle is destroyed or gets another. On CUDA, set the stream first. */
polyop_status polyop_handle_set_workspace(polyop_handle *handle, const DLTensor *bytes);

/* Waits for the work on the handle's stream on `device`, and reports a fault in it. */
polyop_status polyop_synchronize(const polyop_handle *handle, DLDevice device);

/* ---- Constants: a copy that never changes, so that a weight is packed only once. ---- */

typedef struct polyop_constant polyop_constant;

polyop_status polyop_constant_create(const polyop_handle *handle, const DLTensor *values, polyop_constant **constant);
void polyop_constant_destroy(polyop_constant *constant);

/* ---- Arguments, in any order. Those that are left out have their defaults. ---- */

enum { POLYOP_KIND_TENSORS = 1, POLYOP_KIND_CONSTANTS, POLYOP_KIND_INTS, POLYOP_KIND_NUMBER, POLYOP_KIND_TEXT };
enum { POLYOP_KIND_PLACEHOLDERS = 6 };

typedef struct {
    const char *name;
    int32_t kind;
    size_t count;      /* the number of items */
    const void *items; /* DLTensor[], polyop_constant *[], int64_t[], polyop_placeholder[], or a C string */
    double number;
} polyop_argument;

/* A result that is the same tensor as an input is computed in place, where the operator can. */
static inline polyop_argument polyop_tensors(const char *name, const DLTensor *tensors, size_t count) {
    polyop_argument it = {name, POLYOP_KIND_TENSORS, count, tensors, 0};
    return it;
}

/* NULL leaves an optional tensor out. */
static inline polyop_argument polyop_tensor(const char *name, const DLTensor *tensor) {
    return polyop_tensors(name, tensor, tensor != NULL);
}

static inline polyop_argument polyop_constants(const char *name, polyop_constant *const *constants, size_t count) {
    polyop_argument it = {name, POLYOP_KIND_CONSTANTS, count, constants, 0};
    return it;
}

/* A list of integers, a mask as three of 0 or 1, or one integer in the place of a tensor. */
static inline polyop_argument polyop_ints(const char *name, const int64_t *values, size_t count) {
    polyop_argument it = {name, POLYOP_KIND_INTS, count, values, 0};
    return it;
}

/* A scalar, an integer, a list of one, or a flag as 0 or 1. In the place of a tensor it counts as a float. */
static inline polyop_argument polyop_number(const char *name, double value) {
    polyop_argument it = {name, POLYOP_KIND_NUMBER, 1, NULL, value};
    return it;
}

/* Anything but a tensor, spelled as on the command line: "max", "clip:0:6", "3,3". */
static inline polyop_argument polyop_text(const char *name, const char *text) {
    polyop_argument it = {name, POLYOP_KIND_TEXT, 1, text, 0};
    return it;
}

/* ---- Make and Call. Both also take the argument "implementation", an index. ---- */

/* Finds the instance in the cache, or makes it, and calls it. */
polyop_status polyop_call(const polyop_handle *handle, const char *name, const polyop_argument *arguments, size_t count);

typedef struct polyop_instance polyop_instance;

/* Validates and plans. No element is read, so a tensor's data may be NULL, which stands for an aligned address. Results
 * that are left out are planned in the input's layout; auxiliary ones only if all results are left out. */
polyop_status polyop_make(const char *name, const polyop_argument *arguments, size_t count, polyop_instance **instance);
void polyop_instance_destroy(polyop_instance *instance);

/* Runs on arguments that match those of polyop_make in all but their addresses and the values of scalars. */
polyop_status polyop_instance_call(const polyop_instance *instance, const polyop_handle *handle,
                                   const polyop_argument *arguments, size_t count);

/* Describes item `index` of the argument or result `name`, with NULL data. The shape and the strides live as long as
 * the instance. */
polyop_status polyop_instance_tensor(const polyop_instance *instance, const char *name, size_t index, DLTensor *tensor);

/* The scratch memory that a call needs. */
polyop_status polyop_instance_workspace_size(const polyop_instance *instance, size_t *bytes);

/* ---- Graphs: Make and Call for many operators at once. docs/graphs.md is the manual. ---- */

/* A graph that is being recorded. Only one thread may use it at a time. */
typedef struct polyop_graph polyop_graph;

/* A tensor or a scalar of a graph. It is a plain value, and all zeros is none. */
typedef struct { uint64_t graph, index; } polyop_placeholder;

polyop_status polyop_graph_create(DLDevice device, polyop_graph **graph);
void polyop_graph_destroy(polyop_graph *graph);

/* The next of the tensors that each call reads, or may update in place. The data of `like` is not used. */
polyop_status polyop_graph_input(polyop_graph *graph, const DLTensor *like, polyop_placeholder *placeholder);
polyop_status polyop_graph_state(polyop_graph *graph, const DLTensor *like, polyop_placeholder *placeholder);

/* The next of the numbers that each call passes. */
polyop_status polyop_graph_scalar(polyop_graph *graph, int32_t is_integer, polyop_placeholder *placeholder);

/* A placeholder for a constant, which the graph and its instances keep alive. */
polyop_status polyop_graph_constant(polyop_graph *graph, const polyop_constant *constant, polyop_placeholder *placeholder);

/* A view. The names and their values are "permute" (order), "reshape" (shape), "broadcast_to" (shape), "slice" (dim,
 * start, stop, step), "select" (dim, index), "flip" (dim) and "unsqueeze" (dim). */
polyop_status polyop_graph_view(polyop_graph *graph, polyop_placeholder tensor, const char *name, const int64_t *values,
                                size_t count, polyop_placeholder *placeholder);

/* One placeholder or a list, as an argument of polyop_graph_add. */
static inline polyop_argument polyop_placeholders(const char *name, const polyop_placeholder *placeholders, size_t count) {
    polyop_argument it = {name, POLYOP_KIND_PLACEHOLDERS, count, placeholders, 0};
    return it;
}

/* Records a call on placeholders and constants, and writes the first `capacity` of its results in their order. A result
 * that is masked off is all zeros, and a list takes an entry for each of its tensors. */
polyop_status polyop_graph_add(polyop_graph *graph, const char *name, const polyop_argument *arguments, size_t count,
                               polyop_placeholder *results, size_t capacity);

/* Makes `value` the next output, with the strides of `like`. If that is NULL, polyop_graph_make chooses them. */
polyop_status polyop_graph_output(polyop_graph *graph, polyop_placeholder value, const DLTensor *like);

typedef struct polyop_graph_instance polyop_graph_instance;

/* Folds, fuses, chooses layouts and plans. The calls on constants run now, on the handle. The instance outlives the graph. */
polyop_status polyop_graph_make(polyop_graph *graph, const polyop_handle *handle, polyop_graph_instance **instance);
void polyop_graph_instance_destroy(polyop_graph_instance *instance);

/* Each list is in the order in which it was declared. An integer scalar is exact up to 2^53. */
typedef struct {
    const DLTensor *inputs;
    size_t input_count;
    const DLTensor *outputs;
    size_t output_count;
    const DLTensor *states;
    size_t state_count;
    const double *scalars;
    size_t scalar_count;
} polyop_graph_arguments;

polyop_status polyop_graph_instance_call(const polyop_graph_instance *instance, const polyop_handle *handle,
                                         const polyop_graph_arguments *arguments);

/* Describes an output, with NULL data. The shape and the strides live as long as the instance. */
polyop_status polyop_graph_instance_output(const polyop_graph_instance *instance, size_t index, DLTensor *tensor);

/* The scratch memory that a call needs, which holds all inner tensors. */
polyop_status polyop_graph_instance_workspace_size(const polyop_graph_instance *instance, size_t *bytes);

/* One line for each step, with its layouts and the calls that were fused into it. It lives as long as the instance. */
const char *polyop_graph_instance_steps(const polyop_graph_instance *instance);

#ifdef __cplusplus
}
#endif

#endif
