#include "common.cuh"

KERNEL bin_columns(i64 n_rows, const float* values, i64 row_step, const i64* starts, i64 n_columns,
                   const float* borders, const u8* nan_bins, u8* out, i64 out_rows, i64 at) {
    FOR_ROWS(row, n_rows) {
        for (i64 column = 0; column < n_columns; column++) {
            double value = widen(values[starts[column] + row * row_step]);
            int bin = 0;
            for (int step = 128; step; step /= 2) bin += value > widen(borders[column * 256 + bin + step - 1]) ? step : 0;
            out[column * out_rows + at + row] = value != value ? nan_bins[column] : (u8)bin;
        }
    }
}
