// The losses of `cpu/pointwise.py`, operation for operation.

#include "maths.cuh"

// In the order of `Formula`
enum Kind { SQUARED, PINBALL, HUBER, POISSON, TWEEDIE, LOGISTIC, SOFTMAX, GIVEN, ONE_VS_ALL, GAMMA, EXPECTILE, LOG_COSH };

// What `loss_arguments` gives. `first` has the quantiles or the given gradients, and `second` the given Hessians.
#define LOSS_PARAMETERS                                                                                       \
    i64 kind, double setting, const double *first, const double *second, const double *scores, i64 dimensions, \
        const void *label, i64 n_labels, i64 label_bytes
#define LOSS_AT(row) Loss(kind, setting, first, second, scores, dimensions, label, n_labels, label_bytes, n_rows, row)

// Labels are floats or doubles.
HELPER double label_at(const void* labels, i64 label_bytes, i64 at) {
    return label_bytes == 8 ? ((const double*)labels)[at] : widen(((const float*)labels)[at]);
}

struct Point {
    double value, gradient, hessian;
};

struct Loss {
    i64 kind, n_labels, label_bytes, n_rows, row;
    double setting, highest = 0, total = 0;
    const double *first, *second, *scores;
    const void* labels;

    HELPER Loss(LOSS_PARAMETERS, i64 n_rows, i64 row)
        : kind(kind), n_labels(n_labels), label_bytes(label_bytes), n_rows(n_rows), row(row), setting(setting),
          first(first), second(second), scores(scores), labels(label) {
        if (kind != SOFTMAX) return;
        highest = score(0);
        for (i64 k = 1; k < dimensions; k++) highest = most(highest, score(k));
        for (i64 k = 0; k < dimensions; k++) total += own_exp(score(k) - highest);
    }

    HELPER double score(i64 k) const { return scores[k * n_rows + row]; }
    HELPER double target(i64 k) const { return label_at(labels, label_bytes, least(k, n_labels - 1) * n_rows + row); }
    HELPER double is_class(i64 k) const { return target(0) == (double)k ? 1.0 : 0.0; }

    // Softmax has its whole value in the dimension of the row's class.
    HELPER Point at(i64 k) const {
        double x = score(k), y = target(k), error = y - x;
        switch (kind) {
        case SQUARED:
            return {error * error, error, 1.0};
        case PINBALL: {
            double slope = first[k] - (error < 0 ? 1.0 : 0.0);
            return {error * slope * setting, fabs(error) > 1e-12 * fabs(x) ? slope : 0.0, 1.0};
        }
        case HUBER: {
            double size = fabs(error), value = size < setting ? size * size / 2 : setting * (size - setting / 2);
            return {value, least(most(error, -setting), setting), setting / most(size, setting)};
        }
        case POISSON: {
            double mean = own_exp(x);
            return {mean - y * x, y - mean, mean};
        }
        case TWEEDIE: {
            double low = 1 - setting, high = 2 - setting, seen = y * own_exp(x * low), expected = own_exp(x * high);
            return {expected / high - seen / low, seen - expected, high * expected - low * seen};
        }
        case GAMMA: {
            double ratio = y * own_exp(-x);
            return {ratio + x, ratio - 1.0, ratio};
        }
        case EXPECTILE: {
            double side = error > 0 ? setting : 1 - setting;
            return {side * error * error, 2 * side * error, 2 * side};
        }
        case LOG_COSH: {
            double size = fabs(error), small = own_exp(-2 * size), slope = (1.0 - small) / (1.0 + small);
            if (size <= 1e-4) return {error * error / 2, error, 1.0};
            return {size + own_log(1.0 + small) - 0.6931471805599453, error > 0 ? slope : -slope, slope / size};
        }
        case ONE_VS_ALL:
        case LOGISTIC: {
            if (kind == ONE_VS_ALL) y = is_class(k);
            double odds = own_exp(-fabs(x)), larger = 1.0 / (1.0 + odds), smaller = odds * larger;
            double positive = x > 0 ? larger : smaller, negative = x > 0 ? smaller : larger;
            double value = (own_log(1.0 + odds) + (most(x, 0.0) - y * x)) * setting;
            return {value, y * negative - (1.0 - y) * positive, larger * smaller};
        }
        case SOFTMAX: {
            double gradient = is_class(k) - own_exp(x - highest) * (1.0 / total), size = fabs(gradient);
            return {is_class(k) > 0 ? own_log(total) + (highest - x) : 0.0, gradient, size * (1.0 - size)};
        }
        default:
            return {0.0, first[k * n_rows + row], second[k * n_rows + row]};
        }
    }
};
