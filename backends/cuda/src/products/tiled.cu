// A block has a tile of results, or one part of its terms. The operands go through shared memory a few terms at a time.
#include "products/sums.cuh"

// Calls `visit(line, index)` for this thread's share of LINES × LEN. Neighbouring threads go `along` a line, or else across.
template <int LINES, int LEN, int UNROLLED, class Visit>
INLINE void share_out(bool along, Visit visit) {
    int line = along ? threadIdx.x / LEN : threadIdx.x % LINES, index = along ? threadIdx.x % LEN : threadIdx.x / LINES;
    ONE_BY_ONE for (int round = 0; round < LINES * LEN / THREADS / UNROLLED; ++round) EACH(step, UNROLLED) {
        visit(line, index);
        line += along ? THREADS / LEN : 0, index += along ? 0 : THREADS / LINES;
    }
}

template <class F, class T = Element<F>, class R = Real<F>, class I = Index<F>>
KERNEL tiled(const T* left, const T* right, T* out, const T* bias, const T* residual, R* partial, Product<I> sizes, R a, R b,
             R c, R alpha, R beta) {
    constexpr int TERMS = TileSums<T, R>::TERMS, BATCH = sizeof(T) == 8 ? 1 : 4;
    __shared__ union {
        typename TileSums<T, R>::Operands operands;
        R band[BAND][TILE_COLUMNS + 1];
    } shared;
    __shared__ Packed<Array<I, 4>> row_places[TILE_ROWS], term_places[TERMS];
    __shared__ I row_outs[TILE_ROWS][2], term_rights[TERMS];

    I group = blockIdx.x, first_column = sizes.tiles_across.split_off(group) * TILE_COLUMNS;
    I first_row = sizes.tiles_down.split_off(group) * TILE_ROWS, part = sizes.parts.split_off(group);
    Place<I> own = sizes.column.moved(place_of(sizes.outer, group, sizes.start), first_column);
    int rows = lesser<I>(TILE_ROWS, sizes.rows - first_row), columns = lesser<I>(TILE_COLUMNS, sizes.column.size.value - first_column);
    if (threadIdx.x < rows) {
        Place<I> row = place_of(sizes.row_digits, first_row + threadIdx.x, own);
        row_places[threadIdx.x].value = {{row.left, row.z, row.y, row.x}};
        row_outs[threadIdx.x][0] = row.out, row_outs[threadIdx.x][1] = row.residual;
    }

    TileSums<T, R> sums;
    for (I first = part * sizes.part, end = lesser(sizes.depth, first + sizes.part); first < end; first += TERMS) {
        int terms = lesser<I>(TERMS, end - first);
        if (threadIdx.x < terms) {
            Place<I> term = place_of(sizes.depth_digits, first + threadIdx.x);
            term_places[threadIdx.x].value = {{term.left, term.z, term.y, term.x}};
            term_rights[threadIdx.x] = own.right + term.right;
        }
        __syncthreads();
        share_out<TILE_ROWS, TERMS, BATCH>(sizes.left_by_terms, [&](int row, int term) {
            Array<I, 4> p = row_places[row].value, q = term_places[term].value;
            bool exists = row < rows && term < terms;
            shared.operands.left(row, term) = exists ? sizes.read_left(left, p[0] + q[0], p[1] + q[1], p[2] + q[2], p[3] + q[3]) : T{};
        });
        share_out<TILE_COLUMNS, TERMS, BATCH>(sizes.right_by_terms, [&](int column, int term) {
            bool exists = column < columns && term < terms;
            shared.operands.right(column, term) = exists ? right[signed_offset(I(term_rights[term] + column * sizes.column.right))] : T{};
        });
        __syncthreads();
        sums.add(shared.operands);
    }

    // Each band changes hands in shared memory, so that neighbouring threads write neighbours.
    Finish<T, R> finish = {out, bias, residual, {u32(sizes.function), a, b, c}, alpha, beta};
    EACH(band, BANDS) {
        __syncthreads();
        EACH(sum, 8) shared.band[sums.row(sum)][sums.column(sum)] = sums.sums[band][sum];
        __syncthreads();
        share_out<BAND, TILE_COLUMNS, 1>(!sizes.out_by_rows || sizes.parts.value > 1, [&](int line, int column) {
            int row = band * BAND + line;
            if (row >= rows || column >= columns) return;
            if (sizes.parts.value > 1) {
                I before = (group * sizes.rows + first_row + row) * sizes.column.size.value + first_column + column;
                partial[part * sizes.results.value + before] = shared.band[line][column];
            } else {
                finish.template write<I>(shared.band[line][column], row_outs[row][0] + column * sizes.column.out,
                                         own.bias + column * sizes.column.bias, row_outs[row][1] + column * sizes.column.residual);
            }
        });
    }
}
