/* Every function of the header, on good and on bad arguments. */
#include <polyop.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
    do if (!(condition)) exit((fprintf(stderr, "line %d, after: %s\n", __LINE__, polyop_last_error()), 1)); while (0)
#define OK(call) EXPECT((call) == POLYOP_OK)
#define FAILS(status, words, call) EXPECT((call) == (status) && strstr(polyop_last_error(), words))
#define ARGUMENTS(...) \
    (polyop_argument[]){__VA_ARGS__}, sizeof((polyop_argument[]){__VA_ARGS__}) / sizeof(polyop_argument)
#define SHAPE(...) (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]){__VA_ARGS__}

static DLTensor floats(void *data, int32_t rank, int64_t *shape) {
    return (DLTensor){.data = data, .device = {kDLCPU, 0}, .ndim = rank, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

static void bad_arguments_are_named_and_nothing_is_written(void) {
    float values[5] = {-1, 2, -3, 4, 0}, results[4] = {7, 7, 7, 7};
    DLTensor x = floats(values, SHAPE(4)), y = floats(results, SHAPE(4)), shifted = floats(values + 1, SHAPE(4));
    polyop_argument self = polyop_tensor("self", &x), out = polyop_tensor("out", &y), odd = self;
    odd.kind = 99;
    FAILS(POLYOP_INVALID, "name is NULL", polyop_call(NULL, NULL, NULL, 0));
    FAILS(POLYOP_INVALID, "arguments is NULL", polyop_call(NULL, "relu", NULL, 1));
    FAILS(POLYOP_INVALID, "rellu", polyop_call(NULL, "rellu", NULL, 0));
    FAILS(POLYOP_INVALID, "relu: self", polyop_call(NULL, "relu", ARGUMENTS(out)));
    FAILS(POLYOP_INVALID, "out is missing", polyop_call(NULL, "relu", ARGUMENTS(self)));
    FAILS(POLYOP_INVALID, "given twice", polyop_call(NULL, "relu", ARGUMENTS(self, self, out)));
    FAILS(POLYOP_INVALID, "unknown kind 99", polyop_call(NULL, "relu", ARGUMENTS(odd, out)));
    FAILS(POLYOP_INVALID, "must be a tensor", polyop_call(NULL, "relu", ARGUMENTS(polyop_number("self", 1), out)));
    FAILS(POLYOP_INVALID, "overlaps self", polyop_call(NULL, "relu", ARGUMENTS(self, polyop_tensor("out", &shifted))));
    FAILS(POLYOP_INVALID, "axis is 0.5", polyop_call(NULL, "softmax", ARGUMENTS(polyop_tensor("input", &x), polyop_number("axis", 0.5), out)));
    FAILS(POLYOP_UNSUPPORTED, "implementation", polyop_call(NULL, "relu", ARGUMENTS(self, out, polyop_number("implementation", 77))));

    DLTensor good = x;
    x.data = NULL;
    FAILS(POLYOP_INVALID, "has no memory", polyop_call(NULL, "relu", ARGUMENTS(self, out)));
    x = good, x.ndim = 9;
    FAILS(POLYOP_UNSUPPORTED, "9 dimensions", polyop_call(NULL, "relu", ARGUMENTS(self, out)));
    x = good, x.dtype.bits = 24;
    FAILS(POLYOP_UNSUPPORTED, "24 bits", polyop_call(NULL, "relu", ARGUMENTS(self, out)));
    x = good, x.shape = (int64_t[]){-4};
    FAILS(POLYOP_UNSUPPORTED, "can't be a tensor", polyop_call(NULL, "relu", ARGUMENTS(self, out)));
    EXPECT(results[0] == 7 && results[3] == 7 && values[1] == 2);

    x = good;
    OK(polyop_call(NULL, "relu", ARGUMENTS(self, polyop_tensor("out", &x))));
    EXPECT(values[0] == 0 && values[1] == 2);
}

static void lists_masks_and_updated_tensors_are_passed(void) {
    float a[2] = {1, 3}, b[2] = {5, 7}, joined[4], mean = 0, variance = 1, sum = 0;
    DLTensor parts[] = {floats(a, SHAPE(2, 1)), floats(b, SHAPE(2, 1))}, x = floats(joined, SHAPE(4, 1));
    OK(polyop_call(NULL, "cat", ARGUMENTS(polyop_tensors("tensors", parts, 2), polyop_tensor("out", &x))));
    EXPECT(joined[1] == 3 && joined[2] == 5);

    DLTensor m = floats(&mean, SHAPE(1)), v = floats(&variance, SHAPE(1)), bias = floats(&sum, SHAPE(1));
    polyop_argument running[] = {polyop_tensor("running_mean", &m), polyop_tensor("running_var", &v)};
    OK(polyop_call(NULL, "native_batch_norm_backward",
                   ARGUMENTS(polyop_tensor("grad_out", &x), polyop_tensor("input", &x), running[0], running[1],
                             polyop_number("train", 0), polyop_number("eps", 0), polyop_tensor("weight", NULL),
                             polyop_ints("output_mask", (int64_t[]){0, 0, 1}, 3), polyop_tensor("grad_bias", &bias))));
    EXPECT(sum == 16);
    OK(polyop_call(NULL, "native_batch_norm",
                   ARGUMENTS(polyop_tensor("out", &x), polyop_tensor("input", &x), running[0], running[1],
                             polyop_text("training", "true"), polyop_number("momentum", 0.5), polyop_number("eps", 0))));
    EXPECT(mean == 2 && joined[0] < -1);

    int64_t row = 2;
    DLTensor index = floats(&row, SHAPE(1)), found = floats(&sum, SHAPE(1, 1));
    index.dtype = (DLDataType){kDLInt, 64, 1};
    FAILS(POLYOP_INDEX_OUT_OF_RANGE, "indices",
          polyop_call(NULL, "embedding", ARGUMENTS(polyop_tensor("weight", parts), polyop_tensor("indices", &index), polyop_tensor("out", &found))));
}

static void one_after_another(void *calls, void (*work)(void *, size_t), void *job) {
    ++*(int *)calls;
    for (size_t index = 0; index < 2; index++) work(job, index);
}

static void an_instance_runs_on_the_callers_threads_and_workspace(void) {
    enum { ROWS = 500, COLUMNS = 400 };
    DLTensor x = floats(NULL, SHAPE(ROWS, COLUMNS)), y = x;
    x.strides = (int64_t[]){2 * COLUMNS, 2};
    polyop_argument arguments[] = {polyop_tensor("input", &x), polyop_tensor("out", &y)};
    polyop_instance *softmax;
    size_t bytes;
    FAILS(POLYOP_INVALID, "instance is NULL", polyop_make("softmax", arguments, 2, NULL));
    OK(polyop_make("softmax", arguments, 2, &softmax));
    OK(polyop_instance_workspace_size(softmax, &bytes));
    FAILS(POLYOP_INVALID, "no number 1", polyop_instance_tensor(softmax, "out", 1, &y));

    polyop_handle *handle;
    int calls = 0;
    DLTensor scratch = floats(malloc(bytes), SHAPE(8));
    x.data = calloc(2 * ROWS * COLUMNS, sizeof(float)), y.data = malloc(ROWS * COLUMNS * sizeof(float));
    OK(polyop_handle_create(&handle));
    FAILS(POLYOP_INVALID, "threads is 0", polyop_handle_set_threads(handle, 0, one_after_another, &calls));
    OK(polyop_handle_set_threads(handle, 2, one_after_another, &calls));
    FAILS(POLYOP_INVALID, "must be contiguous u8", polyop_handle_set_workspace(handle, &scratch));
    scratch.dtype = (DLDataType){kDLUInt, 8, 1};
    OK(polyop_handle_set_workspace(handle, &scratch));
    FAILS(POLYOP_OUT_OF_MEMORY, "workspace", polyop_instance_call(softmax, handle, arguments, 2));
    scratch.shape[0] = (int64_t)bytes;
    OK(polyop_handle_set_workspace(handle, &scratch));
    OK(polyop_instance_call(softmax, handle, arguments, 2));
    OK(polyop_synchronize(handle, x.device));
    EXPECT(calls > 0 && ((float *)y.data)[ROWS * COLUMNS - 1] == 1.0f / COLUMNS);

    x.strides = NULL;
    FAILS(POLYOP_INVALID, "was made for", polyop_instance_call(softmax, handle, arguments, 2));
    FAILS(POLYOP_INVALID, "no index", polyop_handle_set_cuda_stream(handle, -1, NULL));
    polyop_handle_destroy(handle);
    polyop_instance_destroy(softmax);
    free(x.data), free(y.data), free(scratch.data);
}

static void a_graph_is_recorded_made_and_called(void) {
    float values[4] = {1, 2, 3, 4}, weights[4] = {1, 1, 1, -1}, results[4] = {0}, total[4] = {0};
    DLTensor x = floats(values, SHAPE(2, 2)), w = floats(weights, SHAPE(2, 2)), sum = floats(total, SHAPE(2, 2)), y;
    polyop_constant *weight;
    polyop_graph *graph;
    polyop_graph_instance *instance;
    polyop_placeholder input, state, scale, constant, value, none = {0, 0};
    OK(polyop_constant_create(NULL, &w, &weight));
    OK(polyop_graph_create(x.device, &graph));
    OK(polyop_graph_input(graph, &x, &input));
    OK(polyop_graph_state(graph, &sum, &state));
    OK(polyop_graph_scalar(graph, 0, &scale));
    OK(polyop_graph_constant(graph, weight, &constant));
    OK(polyop_graph_add(graph, "linear", ARGUMENTS(polyop_placeholders("input", &input, 1), polyop_constants("weight", &weight, 1)), &value, 1));
    OK(polyop_graph_add(graph, "relu", ARGUMENTS(polyop_placeholders("self", &value, 1)), &value, 1));
    OK(polyop_graph_add(graph, "add", ARGUMENTS(polyop_placeholders("self", &state, 1), polyop_placeholders("other", &constant, 1),
                        polyop_placeholders("alpha", &scale, 1), polyop_placeholders("out", &state, 1)), NULL, 0));
    FAILS(POLYOP_INVALID, "node 3, relu: self is a placeholder of another graph",
          polyop_graph_add(graph, "relu", ARGUMENTS(polyop_placeholders("self", &none, 1)), NULL, 0));
    FAILS(POLYOP_INVALID, "a tensor that may change", polyop_graph_add(graph, "relu", ARGUMENTS(polyop_tensor("self", &x)), NULL, 0));
    FAILS(POLYOP_INVALID, "no view that takes 1 values", polyop_graph_view(graph, value, "slice", (int64_t[]){0}, 1, &none));
    OK(polyop_graph_view(graph, value, "permute", (int64_t[]){1, 0}, 2, &value));
    OK(polyop_graph_output(graph, value, &x));
    OK(polyop_graph_make(graph, NULL, &instance));
    polyop_graph_destroy(graph);
    polyop_constant_destroy(weight);

    size_t bytes;
    OK(polyop_graph_instance_workspace_size(instance, &bytes));
    EXPECT(bytes > 0 && strstr(polyop_graph_instance_steps(instance), "0 linear + 1 relu"));
    FAILS(POLYOP_INVALID, "has 1 outputs", polyop_graph_instance_output(instance, 1, &y));
    OK(polyop_graph_instance_output(instance, 0, &y));
    polyop_graph_arguments arguments = {&x, 1, &y, 1, &sum, 1, (double[]){3}, 1};
    y.data = values;
    FAILS(POLYOP_INVALID, "output 0 is written, but overlaps input 0", polyop_graph_instance_call(instance, NULL, &arguments));
    y.data = results;
    OK(polyop_graph_instance_call(instance, NULL, &arguments));
    EXPECT(results[0] == 3 && results[1] == 7 && results[2] == 0 && results[3] == 0 && total[3] == -3);
    polyop_graph_instance_destroy(instance);
}

int main(void) {
    EXPECT(*polyop_last_error() == 0 && strchr(polyop_version(), '.'));
    size_t count = 0;
    while (polyop_operator_name(count)) count++;
    EXPECT(count > 100);
    FAILS(POLYOP_INVALID, "threads", polyop_set_num_threads(0));
    OK(polyop_set_num_threads(1));
    polyop_handle_destroy(NULL), polyop_instance_destroy(NULL), polyop_constant_destroy(NULL);

    bad_arguments_are_named_and_nothing_is_written();
    lists_masks_and_updated_tensors_are_passed();
    a_graph_is_recorded_made_and_called();
    an_instance_runs_on_the_callers_threads_and_workspace();
    polyop_clear_cache();
    return 0;
}
