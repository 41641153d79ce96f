#include "common.cuh"

KERNEL count_by_slot(i64 n_rows, i64* counts, i64 n_keys, i64 n_slots, i64 lanes, const u32* positions,
                     const u8* slots, const float* weight, const int* targets) {
    FOR_ROWS(row, n_rows) {
        if (positions[row] >= n_keys || !(widen(weight[row]) > 0)) continue;
        i64* own = counts + (positions[row] * n_slots + slots[row]) * lanes;
        add_to(own, 1);
        for (i64 lane = 1; lane < lanes; lane++) add_to(own + lane, targets[(lane - 1) * n_rows + row]);
    }
}

KERNEL write_codes(i64 n_rows, const u8* codes, i64 n_columns, i64 n_keys, i64 n_slots, const u32* positions,
                   const u8* slots, u8* bins) {
    FOR_ROWS(row, n_rows) {
        for (i64 column = 0; column < n_columns; column++)
            bins[column * n_rows + row] = codes[(column * n_keys + positions[row]) * n_slots + slots[row]];
    }
}
