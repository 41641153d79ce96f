#include "common.cuh"
#include "pointwise.cuh"

enum Bootstrap { NO_ROWS, ALL_ROWS, BERNOULLI, BAYESIAN, MVS };
constexpr i64 N_MAGNITUDES = 768 * 16, N_HESSIANS = 768, COUNT_UNIT = 16, FIRST_MAGNITUDE = (1023 - 256) * 16;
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

#define SAMPLING_PARAMETERS                                                                                          \
    LOSS_PARAMETERS, const float* weight, i64 first_row, const u32* places, i64 n_places, i64 sampling, i64 stream,  \
    double share, double regularizer, double gradient_scale, double weight_scale, double hessian_scale, i64 newton,  \
    i64 hessian_channel, i64 count_channel, i64* counts, i64 n_counts

// A block's counts of the derivatives' sizes. Shared memory has `n_counts`: the Hessians', if any, after as many of the
// smallest gradients' as fit.
struct Magnitudes {
    i64 *counts, n_counts, n_shared;
    u32* shared;

    HELPER Magnitudes(i64* counts, i64 n_counts, bool with_hessians, u32* shared)
        : counts(counts), n_counts(n_counts), n_shared(n_counts - (with_hessians ? N_HESSIANS : 0)), shared(shared) {
        FOR_BLOCK(bucket, n_counts) shared[bucket] = 0;
        __syncthreads();
    }

    HELPER void add_gradient(double square, u32 count) {
        i64 bucket = ((__double_as_longlong(square) >> 48) & 0x7FFF) - FIRST_MAGNITUDE;
        bucket = least(most(bucket, 0ll), N_MAGNITUDES - 1);
        if (bucket < n_shared) atomicAdd(shared + bucket, count);
        else add_to(counts + bucket, count);
    }

    HELPER void add_hessian(double term, u32 count) {
        i64 bucket = ((__double_as_longlong(term * term) >> 52) & 0x7FF) - FIRST_MAGNITUDE / 16;
        atomicAdd(shared + n_shared + least(most(bucket, 0ll), N_HESSIANS - 1), count);
    }

    HELPER void finish() {
        __syncthreads();
        FOR_BLOCK(bucket, n_shared) add_to(counts + bucket, shared[bucket]);
        FOR_BLOCK(bucket, n_counts - n_shared) add_to(counts + N_MAGNITUDES + bucket, shared[n_shared + bucket]);
    }
};

struct Sizes {
    double square, hessian;  // of the weighted gradient, and the mean over the dimensions
};

HELPER Sizes sizes_of(Loss& loss, i64 dimensions, double weight) {
    double square = 0.0, hessian = 0.0;
    for (i64 k = 0; k < dimensions; k++) {
        Point point = loss.at(k);
        double term = point.gradient * weight;
        square += term * term, hessian += point.hessian;
    }
    return {square, most(hessian * (1.0 / dimensions), 0.0)};
}

// Each row's gradients stay at its own place, and `sampled` starts with a byte for each row that says whether it was taken.
KERNEL quantize_gradients(i64 n_rows, SAMPLING_PARAMETERS, i64 n_channels, float* gradients, u32* sampled) {
    Magnitudes magnitudes(counts, n_counts, newton || hessian_channel, (u32*)shared_memory);
    FOR_ROWS(row, n_rows) {
        Loss loss = LOSS_AT(row);
        double own = widen(weight[row]);
        Sizes sizes = sizes_of(loss, dimensions, own);
        magnitudes.add_gradient(sizes.square, 1);
        if (sampling == NO_ROWS) continue;
        if (newton || hessian_channel) magnitudes.add_hessian(sizes.hessian * own, 1);

        u64 bits = draw(stream, first_row + (n_places ? places[row] : row));
        double drawn = bootstrap(sampling, share, regularizer, sizes.square, own, (double)((bits >> 40) | 1) * 0x1p-24);
        ((u8*)sampled)[row] = (hessian_channel || count_channel ? own : drawn) > 0;
        float* out = gradients + row * n_channels;  // written for all rows, since a gap would have the memory read first
        for (i64 k = 0; k < dimensions; k++) {
            double term = least(most(loss.at(k).gradient * drawn * gradient_scale, -LARGEST), LARGEST);
            out[k] = narrow(floor(term + (double)((bits >> 20) & 0xFFFFF) * 0x1p-20));
        }
        auto rounded = [&](double term) { return narrow(floor(least(term, LARGEST) + (double)(bits & 0xFFFFF) * 0x1p-20)); };
        out[dimensions] = rounded(newton ? sizes.hessian * drawn * hessian_scale : drawn * weight_scale);
        if (hessian_channel) out[hessian_channel] = rounded(sizes.hessian * own * hessian_scale);
        if (count_channel) out[count_channel] = 1.0f;
    }
    magnitudes.finish();
}

KERNEL draw_rows(i64 n_rows, SAMPLING_PARAMETERS, i64* n_taken, u32* taken, float* new_weights) {
    Magnitudes magnitudes(counts, n_counts, newton, (u32*)shared_memory);
    FOR_ROWS(row, n_rows) {
        Loss loss = LOSS_AT(row);
        double own = widen(weight[row]);
        Sizes sizes = sizes_of(loss, dimensions, own);
        u32 bits = (u32)((u64)stream + first_row + (n_places ? places[row] : row));
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu ^ (u32)(stream >> 32);
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
        double smallest = (double)((bits ^ (bits >> 16)) >> 1 | 1) * (share * 0x1p-31);
        if (sizes.square + regularizer <= smallest * smallest || !(own > 0)) continue;

        double factor = share / sqrt(sizes.square + regularizer);
        factor = factor > 1 ? factor : 1.0;
        u64 at = atomicAdd((u64*)n_taken, 1ull);
        taken[at] = row, new_weights[at] = narrow(own * factor);
        magnitudes.add_gradient(sizes.square, (u32)(factor * COUNT_UNIT));
        if (newton) magnitudes.add_hessian(sizes.hessian * own, (u32)(factor * COUNT_UNIT));
    }
    magnitudes.finish();
}

KERNEL copy_rows(i64 n_rows, u8* target, i64 at, const u8* source, const u32* rows, i64 n_columns, i64 source_rows,
                 i64 target_rows, i64 item_bytes) {
    FOR_ROWS(i, n_rows) {
        for (i64 column = 0; column < n_columns; column++) {
            u8* into = target + (column * target_rows + at + i) * item_bytes;
            const u8* from = source + (column * source_rows + rows[i]) * item_bytes;
            for (i64 byte = 0; byte < item_bytes; byte++) into[byte] = from[byte];
        }
    }
}
