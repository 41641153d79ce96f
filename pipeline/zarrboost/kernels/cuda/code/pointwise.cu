#include "common.cuh"
#include "pointwise.cuh"

KERNEL row_values(i64 n_rows, LOSS_PARAMETERS, double* out) {
    FOR_ROWS(row, n_rows) {
        Loss loss = LOSS_AT(row);
        double total = 0.0;
        for (i64 k = 0; k < dimensions; k++) total += loss.at(k).value;
        out[row] = total;
    }
}
