#include "common.cuh"
#include "walking.cuh"

#define FOREST_PARAMETERS const u8 *bins, NODE_PARAMETERS, i64 n_trees
#define LEAF(tree, row) find_leaf(NODES, tree, [&](i64 column) { return bins[column * n_rows + row]; })

KERNEL sum_leaf_values(i64 n_rows, FOREST_PARAMETERS, const i64* leaf_starts, const double* values, i64 width,
                       double* out) {
    FOR_ROWS(row, n_rows) {
        double first = out[row * width];
        for (i64 tree = 0; tree < n_trees; tree++) {
            const double* own = values + (leaf_starts[tree] + LEAF(tree, row)) * width;
            first += own[0];
            for (i64 k = 1; k < width; k++) out[row * width + k] += own[k];
        }
        out[row * width] = first;
    }
}

// Any of the weights add up without rounding, so the order of the atomics cannot show. A block takes a tree at a time.
KERNEL sum_leaf_weights(i64 n_rows, FOREST_PARAMETERS, const i64* leaf_starts, const double* weight, i64 capacity,
                        double* totals) {
    double* sums = (double*)shared_memory;
    for (i64 tree = blockIdx.y; tree < n_trees; tree += gridDim.y) {
        i64 n_shared = least(leaf_starts[tree + 1] - leaf_starts[tree], capacity);
        FOR_BLOCK(leaf, n_shared) sums[leaf] = 0;
        __syncthreads();
        FOR_ROWS(row, n_rows) {
            int leaf = LEAF(tree, row);
            if (leaf < n_shared) atomicAdd(sums + leaf, weight[row]);
            else atomicAdd(totals + leaf_starts[tree] + leaf, weight[row]);
        }
        __syncthreads();
        FOR_BLOCK(leaf, n_shared) atomicAdd(totals + leaf_starts[tree] + leaf, sums[leaf]);
    }
}

KERNEL leaf_indexes(i64 n_rows, FOREST_PARAMETERS, u16* out) {
    FOR_ROWS(row, n_rows) {
        for (i64 tree = 0; tree < n_trees; tree++) out[tree * n_rows + row] = (u16)LEAF(tree, row);
    }
}
