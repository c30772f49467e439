// Which lane holds which element in the warp-wide instructions, as the PTX manual gives it. A test compares these with
// the layouts in NVIDIA's CuTe.
#pragma once

struct Cell {
    unsigned row, column;
};

// Element `index` of a lane's fragment of A, for an MMA whose registers hold `packed` elements: 2 of 16 bits in
// m16n8k16, and 1 of TF32 in m16n8k8. The column is k.
constexpr Cell a_cell(unsigned lane, unsigned index, unsigned packed) {
    unsigned word = index / packed;
    return {lane / 4 + word % 2 * 8, (lane % 4 + word / 2 * 4) * packed + index % packed};
}

// The same for B. The row is n, and the column is k.
constexpr Cell b_cell(unsigned lane, unsigned index, unsigned packed) {
    return {lane / 4, (lane % 4 + index / packed * 4) * packed + index % packed};
}

// The same for the accumulators of either MMA.
constexpr Cell accumulator_cell(unsigned lane, unsigned index) {
    return {lane / 4 + index / 2 * 8, lane % 4 * 2 + index % 2};
}

// Where `ldmatrix.x4` finds element `index` of the 8 that a lane gets. The row is the lane that gave its address.
constexpr Cell ldmatrix_cell(unsigned lane, unsigned index, bool transposes) {
    unsigned group = lane / 4, within = lane % 4 * 2 + index % 2;
    return {index / 2 * 8 + (transposes ? within : group), transposes ? group : within};
}
