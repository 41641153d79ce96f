#include "common.cuh"
#include "walking.cuh"

KERNEL route_by_range(i64 n_rows, u16* leaf, const u8* bins, i64 low, i64 high, i64 depth) {
    FOR_ROWS(row, n_rows) leaf[row] |= (bins[row] >= low && bins[row] <= high) << depth;
}

KERNEL route_by_table(i64 n_rows, u16* leaf, const u8* bins, const bool* goes_right, i64 depth) {
    FOR_ROWS(row, n_rows) leaf[row] |= goes_right[bins[row]] << depth;
}

KERNEL route_by_nodes(i64 n_rows, u16* leaf, const u8* bins, i64 n_binned, const u8* statistics, NODE_PARAMETERS) {
    FOR_ROWS(row, n_rows) {
        leaf[row] = find_leaf(NODES, 0, [&](i64 column) {
            return column < n_binned ? bins[column * n_rows + row] : statistics[(column - n_binned) * n_rows + row];
        });
    }
}

KERNEL add_leaf_values(i64 n_rows, double* scores, i64 dimensions, const u16* leaf, const double* values) {
    FOR_ROWS(row, n_rows) {
        for (i64 k = 0; k < dimensions; k++) scores[k * n_rows + row] += values[leaf[row] * dimensions + k];
    }
}

KERNEL combine_bins(i64 n_rows, u8* out, const u8* first, const u8* second, const u8* table, i64 width) {
    FOR_ROWS(row, n_rows) out[row] = table[first[row] * width + second[row]];
}
