#include "common.cuh"
#include "sums.cuh"

// Threads share `n_copies` sums, since they would all wait for one.
KERNEL add_weighted(i64 n_rows, i64* copies, i64 n_copies, const double* terms, const float* weight) {
    BlockSums sums(copies, (i64*)shared_memory, n_copies * WIDTH);
    FOR_ROWS(row, n_rows) add_exactly(sums, threadIdx.x % n_copies, terms[row] * widen(weight[row]));
    sums.finish();
}

KERNEL add_weights(i64 n_rows, i64* copies, i64 n_copies, const float* weight) {
    BlockSums sums(copies, (i64*)shared_memory, n_copies * WIDTH);
    FOR_ROWS(row, n_rows) add_exactly(sums, threadIdx.x % n_copies, widen(weight[row]));
    sums.finish();
}
