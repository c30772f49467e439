/* One layer of a network: a convolution that is made once, and a pooling through the cache. */
#include <polyop.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static void check(polyop_status status) {
    if (status == POLYOP_OK) return;
    fprintf(stderr, "%s\n", polyop_last_error());
    exit(1);
}

static DLTensor floats(float *data, int64_t shape[4]) {
    return (DLTensor){.data = data, .device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

int main(void) {
    float pixels[36], taps[18];
    for (int i = 0; i < 36; i++) pixels[i] = (float)i;
    for (int i = 0; i < 18; i++) taps[i] = i < 9 ? 1.0f : -1.0f;
    DLTensor image = floats(pixels, (int64_t[]){1, 1, 6, 6}), filters = floats(taps, (int64_t[]){2, 1, 3, 3});

    polyop_handle *handle;
    polyop_constant *weight;
    check(polyop_handle_create(&handle));
    check(polyop_constant_create(handle, &filters, &weight));

    /* Make without the last argument, to learn the result's shape. */
    DLTensor features;
    polyop_instance *conv;
    polyop_argument layer[] = {polyop_tensor("input", &image), polyop_constants("weight", &weight, 1),
                               polyop_text("activation", "relu"), polyop_tensor("out", &features)};
    check(polyop_make("conv", layer, COUNT(layer) - 1, &conv));
    check(polyop_instance_tensor(conv, "out", 0, &features));
    features.data = malloc(sizeof(float) * (size_t)(features.shape[1] * features.shape[2] * features.shape[3]));
    check(polyop_instance_call(conv, handle, layer, COUNT(layer)));

    float maxima[8];
    DLTensor pooled = floats(maxima, (int64_t[]){1, 2, 2, 2});
    polyop_argument pool[] = {polyop_tensor("self", &features), polyop_number("kernel_size", 2),
                              polyop_tensor("out", &pooled)};
    check(polyop_call(handle, "max_pool2d", pool, COUNT(pool)));
    for (int i = 0; i < 8; i++) printf("%g%s", maxima[i], i < 7 ? " " : "\n");

    free(features.data);
    polyop_instance_destroy(conv);
    polyop_constant_destroy(weight);
    polyop_handle_destroy(handle);
    polyop_clear_cache();
    return 0;
}
