// The gains of `cpu/gains.py` and the choice of `cpu/scoring.py`, operation for operation.

#include "common.cuh"

enum ColumnKind { ORDERED, ONE_HOT };
constexpr int BINS = 256, RUN = 16;

// `leaves` is (leaves, channels, width): the left sums of each split, and last the totals.
#define LEVEL_PARAMETERS                                                                                          \
    i64 *leaves, i64 channels, i64 width, i64 n_slots, const bool *built_right, i64 n_parents, const i64 *starts, \
        const i64 *kinds
#define BUILT(slot) (n_parents && built_right[slot] ? (slot) + n_parents : (slot))
#define NO_SCORE __longlong_as_double(0xFFF0000000000000ull)

// Block (column, slot) finds the sums of the leaf that was built, and of its sibling. `parents` may be `leaves`.
KERNEL sum_left(LEVEL_PARAMETERS, const i64* histogram, i64 n_cells, const i64* parents) {
    i64 *cells = (i64*)shared_memory, *runs = cells + BINS, column = blockIdx.x, slot = blockIdx.y, built = BUILT(slot);
    int n_splits = starts[column + 1] - starts[column];
    for (i64 channel = 0; channel < channels; channel++) {
        FOR_BLOCK(code, BINS) cells[code] = code < n_splits ? histogram[(slot * n_cells + starts[column] + code) * channels + channel] : 0;
        __syncthreads();
        FOR_BLOCK(run, BINS / RUN) {
            i64 total = 0;
            for (int code = 0; code < RUN; code++) total += cells[run * RUN + (code + run) % RUN];
            runs[run] = total;
        }
        __syncthreads();
        FOR_BLOCK(split, n_splits + (column == 0)) {
            i64 left = 0, at = channel * width + (split < n_splits ? starts[column] + split : width - 1);
            if (split == n_splits || kinds[column] == ORDERED) {
                int stop = split < n_splits ? split + 1 : BINS;
                for (int run = 0; run < stop / RUN; run++) left += runs[run];
                for (int code = stop / RUN * RUN; code < stop; code++) left += cells[code];
            } else {
                left = cells[split];
            }
            if (n_parents) leaves[(built ^ n_parents) * channels * width + at] = parents[slot * channels * width + at] - left;
            leaves[built * channels * width + at] = left;
        }
        __syncthreads();
    }
}

struct Gain {
    double numerator = 0.0, norm = 0.0;

    HELPER void add_leaf(const i64* leaf, i64 channels, i64 width, i64 split, double direction, double regularizer) {
        const i64* weights = leaf + (channels - 1) * width;
        i64 weight = weights[width - 1];
        double left = 0.0, right = 0.0, left_weight = weights[split], right_weight = weight - weights[split];
        double one = 0.0, other = 0.0;
        for (const i64* sums = leaf; sums < weights; sums += width) {
            one = sums[split], other = sums[width - 1] - sums[split];
            left += one * one, right += other * other;
        }
        if (weight == 0) return;
        if (direction * (other * (left_weight + regularizer) - one * (right_weight + regularizer)) < 0)
            left = (one + other) * (one + other), right = 0.0, left_weight = weight, right_weight = 0.0;
        double left_mass = left_weight > 0 ? left_weight + regularizer : 1.0;
        double right_mass = right_weight > 0 ? right_weight + regularizer : 1.0;
        double inverse = 1.0 / (left_mass * right_mass);
        double left_inverse = left_weight > 0 ? right_mass * inverse : 0.0;
        double right_inverse = right_weight > 0 ? left_mass * inverse : 0.0;
        left *= left_inverse, right *= right_inverse;
        numerator += left + right;
        norm += left * left_inverse * left_weight + right * right_inverse * right_weight;
    }
};

// A block finds its column's best rank and noise-free score for `scores`, and the bin for `splits`.
KERNEL score_columns(LEVEL_PARAMETERS, const i64* directions, const double* factors, const double* weights,
                     double reached, i64 first_column, double regularizer, double unit, i64 cosine, double noise_scale,
                     const double* quantiles, i64 n_quantiles, i64 stream, double* scores, i64* splits) {
    double *plain = (double*)shared_memory, *noisy = plain + BINS;
    i64 column = blockIdx.x;
    int size = factors[column] == 0 ? 0 : starts[column + 1] - starts[column];
    auto noise = [&](int bin) {
        return noise_scale * quantiles[draw(stream, (first_column + column) * 1024 + bin) & (n_quantiles - 1)];
    };
    FOR_BLOCK(split, size) {
        Gain gain;
        for (i64 slot = 0; slot < n_slots; slot++)
            for (i64 child = 0; child < (n_parents ? 2 : 1); child++) {
                const i64* leaf = leaves + (BUILT(slot) ^ child * n_parents) * channels * width;
                gain.add_leaf(leaf, channels, width, starts[column] + split, directions[column], regularizer);
            }
        double score = gain.numerator * unit;
        plain[split] = cosine && score > 0 ? score / sqrt(gain.norm * unit) : score;
        noisy[split] = plain[split] + noise(split);
    }
    __syncthreads();
    if (threadIdx.x) return;
    scores[2 * column] = NO_SCORE, scores[2 * column + 1] = 0, splits[column] = 0;
    if (!size) return;
    double highest = NO_SCORE;
    int best = 0;
    for (int bin = 0; bin < size - 1; bin++)
        if (noisy[bin] > highest) highest = noisy[bin], best = bin;
    double score = (plain[best] + noise(255)) * factors[column];
    double rank = (score - reached) * (score > reached ? weights[column] : 1.0);
    if (rank > NO_SCORE) scores[2 * column] = rank, scores[2 * column + 1] = plain[best] * factors[column], splits[column] = best;
}

// One block writes the bits of the best rank and its score, its column and bin, and then the leaves' weights.
KERNEL choose_column(LEVEL_PARAMETERS, i64 n_columns, const double* scores, const i64* splits, i64* out) {
    i64 column = 0, n_leaves = n_slots + n_parents;
    double best = NO_SCORE;
    for (i64 other = 0; other < n_columns; other++)
        if (scores[2 * other] > best) best = scores[2 * other], column = other;
    i64 bin = splits[column];
    if (!threadIdx.x) {
        out[0] = __double_as_longlong(best), out[1] = __double_as_longlong(scores[2 * column + 1]);
        out[2] = column, out[3] = bin;
    }
    FOR_BLOCK(leaf, n_leaves) {
        const i64* weights = leaves + (leaf * channels + channels - 1) * width;
        i64 left = weights[starts[column] + bin], other = weights[width - 1] - left;
        out[4 + leaf] = kinds[column] == ONE_HOT ? other : left;
        out[4 + n_leaves + leaf] = kinds[column] == ONE_HOT ? left : other;
    }
}
