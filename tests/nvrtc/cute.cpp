// Compares the emulator's layouts of `mma` and `ldmatrix` with CuTe's traits. It prints each difference, and then how
// many cells it has compared.
#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "fragments.h"

static unsigned compared = 0;

static void compare(const char* what, unsigned lane, unsigned index, Cell ours, Cell theirs) {
    ++compared;
    if (ours.row != theirs.row || ours.column != theirs.column) {
        printf("%s, lane %u, element %u: (%u, %u), not (%u, %u)\n", what, lane, index, ours.row, ours.column, theirs.row, theirs.column);
    }
}

// CuTe maps a lane and an index to a position in the column-major matrix, which has `rows` rows.
template <class Layout, class Ours>
static void compare_operand(const char* what, unsigned rows, Ours ours) {
    for (unsigned lane = 0; lane < 32; ++lane) {
        for (unsigned index = 0; index < cute::size<1>(Layout{}); ++index) {
            unsigned position = Layout{}(lane, index);
            compare(what, lane, index, ours(lane, index), {position % rows, position / rows});
        }
    }
}

template <class Instruction>
static void compare_mma(unsigned packed) {
    using Traits = cute::MMA_Traits<Instruction>;
    compare_operand<typename Traits::ALayout>("A", 16, [&](auto... at) { return a_cell(at..., packed); });
    compare_operand<typename Traits::BLayout>("B", 8, [&](auto... at) { return b_cell(at..., packed); });
    compare_operand<typename Traits::CLayout>("C", 16, accumulator_cell);
}

// CuTe numbers the bits that are moved. One layout gives the bits of each lane's row, and another those that it gets.
template <class Instruction>
static void compare_ldmatrix(bool transposes) {
    using Traits = cute::Copy_Traits<Instruction>;
    Cell sources[256];
    for (unsigned element = 0; element < 256; ++element) {
        sources[typename Traits::SrcLayout{}(element / 8, element % 8 * 16) / 16] = {element / 8, element % 8};
    }
    for (unsigned element = 0; element < 256; ++element) {
        unsigned lane = element / 8, index = element % 8;
        compare("ldmatrix", lane, index, ldmatrix_cell(lane, index, transposes), sources[typename Traits::DstLayout{}(lane, index * 16) / 16]);
    }
}

int main() {
    compare_mma<cute::SM80_16x8x16_F32F16F16F32_TN>(2);
    compare_mma<cute::SM80_16x8x16_F32BF16BF16F32_TN>(2);
    compare_mma<cute::SM80_16x8x8_F32TF32TF32F32_TN>(1);
    compare_ldmatrix<cute::SM75_U32x4_LDSM_N>(false);
    compare_ldmatrix<cute::SM75_U16x8_LDSM_T>(true);
    printf("%u cells\n", compared);
}
