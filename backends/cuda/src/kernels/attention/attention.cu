// Attention with an online softmax, as in Flash-Decoding, for any layout and any number of features.
//
//   for each query, split of its keys, and tile of 256 output features      blocks of 64 threads
//     for each tile of 64 keys
//       each thread scores one key, as a dot product with the query
//       all rescale their accumulators to the new maximum
//       each thread adds the tile's weighted values to its 4 features
#include "attention/cache.cuh"

constexpr int FEATURES_PER_THREAD = 4;

template <class V>
KERNEL attention(Arguments<V> args) {
    using I = Index<V>;
    using R = Real<V>;
    constexpr int KEY_TILE = V::THREADS;
    const auto& params = args.params;
    __shared__ R scores[KEY_TILE], weights[KEY_TILE];
    __shared__ I value_rows[KEY_TILE];
    __shared__ bool has_value[KEY_TILE];

    I index = blockIdx.x;
    I first_feature = params.tiles.divmod(index) * KEY_TILE * FEATURES_PER_THREAD + threadIdx.x;
    I split = params.splits.divmod(index);
    Query<V> query(params, index);
    I features = params.value_features.value;

    I keys = sequence_length(args, query);
    if (params.is_causal) {
        keys = minimum(keys, query.position + 1);
    }
    I seen = minimum(keys, params.window), split_length = params.splits.ceil_div(seen);
    I end = keys - seen + minimum(seen, (split + 1) * split_length);

    R max = -infinity();
    R sum = 0;
    R accumulators[FEATURES_PER_THREAD] = {};
    for (I first = keys - seen + split * split_length; first < end; first += KEY_TILE) {
        R score = -infinity();
        if (I key = first + threadIdx.x; key < end) {
            auto row = CacheRow<V>::of(args, query, key);
            score = 0;
            for (I d = 0; d < (row.exists ? params.key_features : 0); ++d) {
                R q = widen(args.query[signed_offset(I(query.query + d))]);
                score += q * widen(args.key[signed_offset(I(row.key + d * params.key.feature))]);
            }
            score =
                score * args.scale + (args.mask ? mask_bias(args, I(query.mask + key * params.mask_key_stride)) : 0);
            value_rows[threadIdx.x] = row.value;
            has_value[threadIdx.x] = row.exists;
        }
        scores[threadIdx.x] = score;
        __syncthreads();

        R new_max = max;
        for (int key = 0; key < KEY_TILE; ++key) {
            new_max = scores[key] > new_max ? scores[key] : new_max;
        }
        weights[threadIdx.x] = exp(score - softmax_shift(new_max));
        R rescale = exp(max - softmax_shift(new_max));
        FOR_UNROLLED(n, FEATURES_PER_THREAD) {
            accumulators[n] *= rescale;
        }
        __syncthreads();

        R tile_sum = 0;
        for (int key = 0; key < KEY_TILE && first + key < end; ++key) {
            tile_sum += weights[key];
            FOR_UNROLLED(n, FEATURES_PER_THREAD) {
                if (I feature = first_feature + n * KEY_TILE; feature < features && has_value[key]) {
                    accumulators[n] +=
                        weights[key] *
                        widen(args.value[signed_offset(I(value_rows[key] + feature * params.value.feature))]);
                }
            }
        }
        max = new_max;
        sum = sum * rescale + tile_sum;
        __syncthreads();
    }

    bool is_split = params.splits.value > 1;
    I partials = partials_offset(params, index, split);
    if (is_split && first_feature == 0) {
        args.partials[partials + features] = max;
        args.partials[partials + features + 1] = sum;
    }
    FOR_UNROLLED(n, FEATURES_PER_THREAD) {
        I feature = first_feature + n * KEY_TILE;
        if (feature >= features) {
            break;
        }
        if (is_split) {
            args.partials[partials + feature] = accumulators[n];
        } else {
            convert(args.out[signed_offset(I(query.out + feature))], sum == 0 ? 0 : accumulators[n] / sum);
        }
    }
}
