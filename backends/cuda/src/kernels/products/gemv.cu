// A product with few rows, which is bound by reading B. A team of threads has a tile of one row or four.
//
//   for each batch index, split of K, M tile and N tile      teams
//     for each vector along K                                the ranks of a team
//       load a block of B: that vector in each of 4 columns, or a vector of columns for each of its values of k
//       sums += the vector of each row of A · the block
//     reduce the team's sums, and apply the epilogue
#include "include/teams.cuh"
#include "products/epilogue.cuh"

template <class V>
KERNEL gemv(Arguments<V> args) {
    constexpr int LANES = V::LANES, ROWS = V::HAS_FOUR_ROWS ? 4 : 1;
    constexpr int COLUMNS = V::B_IS_K_MAJOR ? 4 : LANES, LOADS = COLUMNS;
    const auto& params = args.params;
    u32 index = team_index(params.teams, blockIdx.x);
    OutputTile<V> tile(args, minimum(index, params.tiles - 1), ROWS, COLUMNS);

    u32 a_offsets[ROWS], b_offsets[LOADS];
    FOR_UNROLLED(row, ROWS) {
        a_offsets[row] = tile.row(params, row).a;
    }
    FOR_UNROLLED(number, LOADS) {
        // Columns beyond N repeat the last one.
        u32 column = minimum<u32>(number, params.n_mode.size.value - 1 - tile.first_n);
        b_offsets[number] = tile.origin.b + (V::B_IS_K_MAJOR ? column * params.n_mode.b : number * params.k_modes[0].b);
    }

    Sums<float, ROWS * COLUMNS> sums = {};
    NO_UNROLL
    for (u32 k = tile.first_k + team_rank(params.teams) * LANES; k < tile.end_k; k += team_size(params.teams) * LANES) {
        Vector<V, float> a[ROWS], b[LOADS];
        FOR_UNROLLED(number, LOADS) {
            b[number] = widen(load<V>(args.b + signed_offset(b_offsets[number] + k * params.k_modes[0].b)));
        }
        FOR_UNROLLED(row, ROWS) {
            a[row] = widen(load_or<V>(args.a + signed_offset(a_offsets[row] + k), args.a != nullptr, 1));
        }
        FOR_UNROLLED(lane, LANES) {
            FOR_UNROLLED(row, ROWS) {
                FOR_UNROLLED(column, COLUMNS) {
                    sums[row * COLUMNS + column] +=
                        a[row][lane] * (V::B_IS_K_MAJOR ? b[column][lane] : b[lane][column]);
                }
            }
        }
    }
    team_reduce(params.teams, sums);
    if (index >= params.tiles || team_rank(params.teams) != 0) {
        return;
    }
    FOR_UNROLLED(row, ROWS) {
        Array<float, COLUMNS> of_row;
        FOR_UNROLLED(column, COLUMNS) {
            of_row[column] = sums[row * COLUMNS + column];
        }
        store_sums(args, tile, row, 0, of_row);
    }
}
