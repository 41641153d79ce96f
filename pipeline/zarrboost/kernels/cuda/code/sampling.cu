#include "common.cuh"
#include "pointwise.cuh"

enum Bootstrap { NO_ROWS, ALL_ROWS, BERNOULLI, BAYESIAN, MVS };
constexpr i64 N_MAGNITUDES = 768 * 16, N_HESSIANS = 768, FIRST_MAGNITUDE = (1023 - 256) * 16;
constexpr double LARGEST = 0x1p60;

HELPER double bootstrap(i64 kind, double setting, double regularizer, double square, double weight, double uniform) {
    if (kind == MVS) {
        double size = sqrt(square + regularizer);
        return size > uniform * setting ? weight * most(setting / size, 1.0) : 0.0;
    }
    if (kind == BAYESIAN) {
        double factor = -own_log(uniform);
        return (setting == 1 ? factor : own_exp(setting * own_log(factor))) * weight;
    }
    return uniform < (kind == BERNOULLI ? setting : 1.0) ? weight : 0.0;
}

// Each row's gradients stay at its own place, and `sampled` starts with a byte for each row that says whether it was taken.
// Shared memory has `n_counts` counts: the Hessians', if any, after as many of the smallest magnitudes' as fit.
KERNEL quantize_gradients(i64 n_rows, LOSS_PARAMETERS, const float* weight, i64 first_row, i64 sampling, i64 stream,
                  double share, double regularizer, double gradient_scale, double weight_scale, double hessian_scale,
                  i64 newton, i64 hessian_channel, i64 count_channel, i64 n_channels, i64* counts, float* gradients, u32* sampled,
                  i64 n_counts) {
    i64 n_shared = n_counts - (newton || hessian_channel ? N_HESSIANS : 0);
    u32* magnitudes = (u32*)shared_memory;
    FOR_BLOCK(bucket, n_counts) magnitudes[bucket] = 0;
    __syncthreads();
    FOR_ROWS(row, n_rows) {
        Loss loss = LOSS_AT(row);
        double own = widen(weight[row]), square = 0.0, hessian = 0.0;
        for (i64 k = 0; k < dimensions; k++) {
            Point point = loss.at(k);
            double term = point.gradient * own;
            square += term * term, hessian += point.hessian;
        }
        i64 bucket = ((__double_as_longlong(square) >> 48) & 0x7FFF) - FIRST_MAGNITUDE;
        bucket = least(most(bucket, 0ll), N_MAGNITUDES - 1);
        if (bucket < n_shared) atomicAdd(magnitudes + bucket, 1u);
        else add_to(counts + bucket, 1);
        if (sampling == NO_ROWS) continue;
        if (newton || hessian_channel) {
            hessian = most(hessian * (1.0 / dimensions), 0.0);
            bucket = ((__double_as_longlong(hessian * own * (hessian * own)) >> 52) & 0x7FF) - FIRST_MAGNITUDE / 16;
            atomicAdd(magnitudes + n_shared + least(most(bucket, 0ll), N_HESSIANS - 1), 1u);
        }

        u64 bits = draw(stream, first_row + row);
        double drawn = bootstrap(sampling, share, regularizer, square, own, (double)((bits >> 40) | 1) * 0x1p-24);
        ((u8*)sampled)[row] = (hessian_channel || count_channel ? own : drawn) > 0;
        float* out = gradients + row * n_channels;  // written for all rows, since a gap would have the memory read first
        for (i64 k = 0; k < dimensions; k++) {
            double term = least(most(loss.at(k).gradient * drawn * gradient_scale, -LARGEST), LARGEST);
            out[k] = narrow(floor(term + (double)((bits >> 20) & 0xFFFFF) * 0x1p-20));
        }
        auto rounded = [&](double term) { return narrow(floor(least(term, LARGEST) + (double)(bits & 0xFFFFF) * 0x1p-20)); };
        out[dimensions] = rounded(newton ? hessian * drawn * hessian_scale : drawn * weight_scale);
        if (hessian_channel) out[hessian_channel] = rounded(hessian * own * hessian_scale);
        if (count_channel) out[count_channel] = 1.0f;
    }
    __syncthreads();
    FOR_BLOCK(bucket, n_shared) add_to(counts + bucket, magnitudes[bucket]);
    FOR_BLOCK(bucket, n_counts - n_shared) add_to(counts + N_MAGNITUDES + bucket, magnitudes[n_shared + bucket]);
}
