#include "common.cuh"
#include "sums.cuh"

KERNEL add_weighted(i64 n_rows, i64* total, i64 n_copies, const double* terms, const float* weight) {
    ExactSums sums(total, shared_memory, 1, n_copies);
    FOR_ROWS(row, n_rows) sums.add(0, terms[row] * widen(weight[row]));
    sums.finish();
}

KERNEL add_weights(i64 n_rows, i64* total, i64 n_copies, const float* weight) {
    ExactSums sums(total, shared_memory, 1, n_copies);
    FOR_ROWS(row, n_rows) sums.add(0, widen(weight[row]));
    sums.finish();
}
