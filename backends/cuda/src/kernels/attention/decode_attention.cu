// Attention for a few tokens, as in Flash-Decoding. It is bound by reading the cache, so a block reads each key and
// each value once, in vectors, for 4 or 8 queries of the heads that share them.
//
//   for each KV head, split of its keys, and tile of queries      blocks of 64 threads
//     for each tile of 64 keys
//       score the keys                  4 threads share the features of a key, and each has 4 keys in flight
//       the online softmax              a thread has one key
//       add the weighted values         a thread has one vector of features, and takes every few keys
//     sum the accumulators of the threads that have the same features
//
// Whatever there is one of for each query is kept in quads of 4 queries.
#include "attention/cache.cuh"

constexpr int KEY_TILE = 64, THREADS_PER_KEY = 4, IN_FLIGHT = 4;

template <class V>
struct Decoder {
    static constexpr int LANES = V::LANES, QUADS = V::HAS_EIGHT_ROWS ? 2 : 1, ROWS = 4 * QUADS;

    struct Shared {
        // As lanes × quads × vectors of the features, so that the threads of a key read different banks.
        Quad queries[256];
        // The parts of each key's dot product. The padding likewise spreads them over the banks.
        Quad parts[QUADS][THREADS_PER_KEY][KEY_TILE + 2];
        // A tile's scores, and then its weights.
        Quad weights[QUADS][KEY_TILE];
        // The maxima of every eighth score.
        Quad maxima[QUADS][8];
        CacheRow<V> cache_rows[KEY_TILE];
        u32 positions[ROWS], mask_offsets[ROWS];
    };

    const Arguments<V>& args;
    Shared& shared;
    // The threads that cover a value's features: a power of two.
    u32 value_threads = IN_FLIGHT;
    float max[ROWS], sum[ROWS] = {};
    Vector<V, float> accumulators[ROWS] = {};

    INLINE Decoder(const Arguments<V>& args, Shared& shared) : args(args), shared(shared) {
        while (value_threads * LANES < args.params.value_features.value) {
            value_threads *= 2;
        }
        FOR_UNROLLED(row, ROWS) {
            max[row] = -infinity();
        }
    }

    INLINE u32 key_vectors() const { return args.params.key_features / LANES; }

    INLINE void load_query(int row, const Query<V>& query) {
        shared.positions[row] = query.position;
        shared.mask_offsets[row] = query.mask;
        if (threadIdx.x < key_vectors()) {
            auto features = widen(load<V>(args.query + signed_offset(query.query + threadIdx.x * LANES)));
            FOR_UNROLLED(lane, LANES) {
                shared.queries[(lane * QUADS + row / 4) * key_vectors() + threadIdx.x][row % 4] = features[lane];
            }
        }
    }

    INLINE void multiply_keys() {
        u32 part = threadIdx.x % THREADS_PER_KEY;
        auto key = [](int number) { return threadIdx.x / THREADS_PER_KEY + number * (KEY_TILE / IN_FLIGHT); };
        CacheRow<V> rows[IN_FLIGHT];
        FOR_UNROLLED(number, IN_FLIGHT) {
            rows[number] = shared.cache_rows[key(number)];
        }
        Quad dots[IN_FLIGHT][QUADS] = {};
        NO_UNROLL
        for (u32 vector = part; vector < key_vectors(); vector += THREADS_PER_KEY) {
            Vector<V, float> keys[IN_FLIGHT];
            FOR_UNROLLED(number, IN_FLIGHT) {
                keys[number] =
                    widen(load_or<V>(args.key + signed_offset(rows[number].key + vector * LANES), rows[number].exists));
            }
            FOR_UNROLLED(lane, LANES) {
                FOR_UNROLLED(quad, QUADS) {
                    Quad queries = shared.queries[(lane * QUADS + quad) * key_vectors() + vector];
                    FOR_UNROLLED(index, 4 * IN_FLIGHT) {
                        dots[index / 4][quad][index % 4] += queries[index % 4] * keys[index / 4][lane];
                    }
                }
            }
        }
        FOR_UNROLLED(index, IN_FLIGHT * QUADS) {
            shared.parts[index % QUADS][part][key(index / QUADS)] = dots[index / QUADS][index % QUADS];
        }
    }

    // The scores of this thread's key, whose index in the sequence is `key`.
    INLINE Quad scores_of(int quad, u32 key, u32 end) const {
        Quad scores = {};
        FOR_UNROLLED(part, THREADS_PER_KEY) {
            Quad dots = shared.parts[quad][part][threadIdx.x];
            FOR_UNROLLED(index, 4) {
                scores[index] += dots[index];
            }
        }
        FOR_UNROLLED(index, 4) {
            int row = 4 * quad + index;
            scores[index] *= args.scale;
            if (key >= end || (args.params.is_causal && key > shared.positions[row])) {
                scores[index] = -infinity();
            } else if (args.mask) {
                scores[index] += mask_bias(args, shared.mask_offsets[row] + key * args.params.mask_key_stride);
            }
        }
        return scores;
    }

    // The largest of 8 quads that are `stride` apart.
    static INLINE Quad largest(const Quad* first, int stride) {
        Quad found = first[0];
        FOR_UNROLLED(number, 7) {
            Quad next = first[(number + 1) * stride];
            FOR_UNROLLED(index, 4) {
                found[index] = fmax(found[index], next[index]);
            }
        }
        return found;
    }

    // Turns the dot products into weights, and rescales the accumulators to the new maxima.
    INLINE void softmax(u32 key, u32 end) {
        Quad scores[QUADS];
        FOR_UNROLLED(quad, QUADS) {
            shared.weights[quad][threadIdx.x] = scores[quad] = scores_of(quad, key, end);
        }
        __syncthreads();
        if (u32 quad = threadIdx.x / 8; quad < QUADS) {
            shared.maxima[quad][threadIdx.x % 8] = largest(&shared.weights[quad][threadIdx.x % 8], 8);
        }
        __syncthreads();
        FOR_UNROLLED(quad, QUADS) {
            Quad maxima = largest(shared.maxima[quad], 1), weights;
            FOR_UNROLLED(index, 4) {
                int row = 4 * quad + index;
                float new_max = fmax(max[row], maxima[index]);
                float rescale = exp(max[row] - softmax_shift(new_max));
                weights[index] = exp(scores[quad][index] - softmax_shift(new_max));
                max[row] = new_max;
                sum[row] = sum[row] * rescale + weights[index];
                FOR_UNROLLED(lane, LANES) {
                    accumulators[row][lane] *= rescale;
                }
            }
            shared.weights[quad][threadIdx.x] = weights;
        }
    }

    INLINE void add_values() {
        u32 feature = threadIdx.x % value_threads * LANES, step = KEY_TILE / value_threads;
        NO_UNROLL
        for (u32 key = threadIdx.x / value_threads; key < KEY_TILE; key += IN_FLIGHT * step) {
            Vector<V, float> values[IN_FLIGHT];
            FOR_UNROLLED(number, IN_FLIGHT) {
                const CacheRow<V>& row = shared.cache_rows[key + number * step];
                bool exists = row.exists && feature < args.params.value_features.value;
                values[number] = widen(load_or<V>(args.value + signed_offset(row.value + feature), exists));
            }
            FOR_UNROLLED(number, IN_FLIGHT) {
                FOR_UNROLLED(quad, QUADS) {
                    Quad weights = shared.weights[quad][key + number * step];
                    FOR_UNROLLED(index, 4 * LANES) {
                        accumulators[4 * quad + index % 4][index / 4] += weights[index % 4] * values[number][index / 4];
                    }
                }
            }
        }
    }

    // Replaces `value(row)` of each row by its sum over all threads that are a multiple of `stride` apart.
    template <class Value>
    INLINE void all_reduce(u32 stride, Value value) {
        __syncthreads();
        FOR_UNROLLED(quad, QUADS) {
            shared.weights[quad][threadIdx.x] = {
                {{value(4 * quad), value(4 * quad + 1), value(4 * quad + 2), value(4 * quad + 3)}}};
        }
        __syncthreads();
        FOR_UNROLLED(row, ROWS) {
            value(row) = 0;
        }
        NO_UNROLL
        for (u32 thread = threadIdx.x % stride; thread < KEY_TILE; thread += stride) {
            FOR_UNROLLED(quad, QUADS) {
                Quad theirs = shared.weights[quad][thread];
                FOR_UNROLLED(index, 4) {
                    value(4 * quad + index) += theirs[index];
                }
            }
        }
    }

    // `index` counts the queries of all heads.
    INLINE void store_row(int row, u32 index, u32 split) {
        const auto& params = args.params;
        u32 feature = threadIdx.x * LANES, features = params.value_features.value;
        if (feature >= features) {
            return;
        }
        if (params.splits.value == 1) {
            FOR_UNROLLED(lane, LANES) {
                accumulators[row][lane] *= softmax_normalizer(sum[row]);
            }
            store<V>(args.out + signed_offset(Query<V>(params, index).out + feature), accumulators[row]);
            return;
        }
        float* partials = args.partials + partials_offset(params, index, split);
        store_lanes(partials + feature, accumulators[row], 1u);
        if (feature == 0) {
            partials[features] = max[row];
            partials[features + 1] = sum[row];
        }
    }
};

template <class V>
REGISTER_HEAVY_KERNEL decode_attention(Arguments<V> args) {
    constexpr int ROWS = Decoder<V>::ROWS;
    const auto& params = args.params;
    __shared__ typename Decoder<V>::Shared shared;
    Decoder<V> decoder(args, shared);

    u32 kv_head = blockIdx.x, queries = params.group.size.value * params.position.size.value;
    u32 first_row = params.tiles.divmod(kv_head) * ROWS, rows = minimum<u32>(ROWS, queries - first_row);
    u32 split = params.splits.divmod(kv_head), first_query = kv_head * queries + first_row;
    FOR_UNROLLED(row, ROWS) {
        // Rows beyond the last query repeat it.
        decoder.load_query(row, Query<V>(params, first_query + minimum<u32>(row, rows - 1)));
    }

    Query<V> query(params, first_query);
    u32 keys = params.is_causal ? minimum(params.keys, params.position.size.value) : sequence_length(args, query);
    u32 seen = minimum(keys, params.window);
    u32 split_length = params.splits.ceil_div((seen + KEY_TILE - 1) / KEY_TILE) * KEY_TILE;
    u32 end = keys - seen + minimum(seen, (split + 1) * split_length);
    NO_UNROLL
    for (u32 first = keys - seen + split * split_length; first < end; first += KEY_TILE) {
        u32 key = first + threadIdx.x;
        __syncthreads();
        shared.cache_rows[threadIdx.x] = key < end ? CacheRow<V>::of(args, query, key) : CacheRow<V>{};
        __syncthreads();
        decoder.multiply_keys();
        __syncthreads();
        decoder.softmax(key, end);
        __syncthreads();
        decoder.add_values();
    }

    decoder.all_reduce(1, [&](int row) -> float& { return decoder.sum[row]; });
    FOR_UNROLLED(lane, V::LANES) {
        decoder.all_reduce(decoder.value_threads, [&](int row) -> float& { return decoder.accumulators[row][lane]; });
    }
    FOR_UNROLLED(row, ROWS) {
        if (row < rows) {
            decoder.store_row(row, first_query + row, split);
        }
    }
}
