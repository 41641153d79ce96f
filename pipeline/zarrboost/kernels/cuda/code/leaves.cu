#include "common.cuh"
#include "sums.cuh"
#include "pointwise.cuh"

constexpr int SCORE_BUCKETS = 64;
constexpr double BUCKET_WIDTH = 0.25;

// `extra_axes` says what `extra` holds, as on the CPU, and `extra_row` is the length of a leaf's class products.
KERNEL add_leaf_sums(i64 n_rows, LOSS_PARAMETERS, const float* weight, const u16* leaf, i64 n_leaves, i64* all_sums,
                     i64 shared_sums, i64 n_copies, i64* all_extra, i64 shared_extra, i64 extra_axes, i64 extra_row,
                     double scale) {
    ExactSums sums(all_sums, shared_memory + shared_extra, shared_sums, n_copies);
    BlockSums extra(all_extra, shared_memory, shared_extra);
    FOR_ROWS(row, n_rows) {
        Loss loss = LOSS_AT(row);
        double own = widen(weight[row]);
        i64 cell = leaf[row], pair = cell * extra_row;
        for (i64 k = 0; k < dimensions; k++) {
            Point point = loss.at(k);
            sums.add(2 * k * n_leaves + cell, point.gradient * own);
            sums.add((2 * k + 1) * n_leaves + cell, point.hessian * own);
            if (extra_axes == 4) {
                double place = least(most(loss.score(k) / BUCKET_WIDTH + SCORE_BUCKETS / 2, 0.0), SCORE_BUCKETS - 0.5);
                int bucket = (int)place & (SCORE_BUCKETS - 1);
                double mass = point.hessian * own * scale;
                i64 at = 2 * ((k * n_leaves + cell) * SCORE_BUCKETS + bucket);
                extra.add(at, (i64)mass);
                extra.add(at + 1, (i64)(mass * (place - bucket)));
            }
            double factor = own * scale * (loss.is_class(k) - point.gradient);
            for (i64 other = 0; extra_axes == 3 && other < k; other++)
                extra.add(pair++, (i64)(factor * (loss.is_class(other) - loss.at(other).gradient)));
        }
        sums.add(2 * dimensions * n_leaves + cell, own);
        sums.add((2 * dimensions + 1) * n_leaves + cell, own > 0 ? 1.0 : 0.0);
    }
    sums.finish();
    extra.finish();
}

KERNEL add_by_residual(i64 n_rows, i64* totals, i64 dimensions, i64 n_leaves, i64 n_buckets, i64 n_shared,
                       const u16* leaf, const double* scores, const void* label, i64 label_bytes, const float* weight,
                       double scale, const i64* prefixes, i64 shift) {
    BlockSums sums(totals, shared_memory, n_shared);
    FOR_ROWS(row, n_rows) {
        for (i64 k = 0; k < dimensions; k++) {
            u32 bits = __float_as_uint(narrow(label_at(label, label_bytes, row) - scores[k * n_rows + row]));
            i64 key = (i64)(bits >> 31 ? ~bits : bits | 0x80000000u) >> shift, cell = k * n_leaves + leaf[row];
            i64 bucket = key - prefixes[cell] * n_buckets;
            if (bucket >= 0 && bucket < n_buckets) sums.add(cell * n_buckets + bucket, (i64)(widen(weight[row]) * scale));
        }
    }
    sums.finish();
}
