// `exp` and `log` of `cpu/maths.py`, operation for operation.

constexpr double ROUNDER = 6755399441055744.0, LN2_HIGH = 0.693145751953125, LN2_LOW = 1.4286068203094173e-06;
constexpr i64 SQRT_HALF_BITS = 0x3FE6A09E667F3BCDll;

HELPER double polynomial(double x, const double (&c)[12]) {
    double square = x * x, fourth = square * square;
    double low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * square;
    double middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * square;
    double high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * square;
    return (low + middle * fourth) + high * (fourth * fourth);
}

HELPER double own_exp(double x) {
    const double series[12] = {1. / 2,     1. / 6,      1. / 24,      1. / 120,      1. / 720,       1. / 5040,
                               1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    x = least(most(x, -700.0), 700.0);
    double shifted = x * 1.4426950408889634 + ROUNDER, twos = shifted - ROUNDER;
    double rest = x - twos * LN2_HIGH - twos * LN2_LOW;
    double total = 1.0 + (rest + rest * rest * polynomial(rest, series));
    return total * __longlong_as_double((i64)((u64)(__double_as_longlong(shifted) + 1023) << 52));
}

HELPER double own_log(double x) {
    const double series[12] = {1.,      1. / 3,  1. / 5,  1. / 7,  1. / 9,  1. / 11,
                               1. / 13, 1. / 15, 1. / 17, 1. / 19, 1. / 21, 1. / 23};
    i64 bits = __double_as_longlong(x), twos = (bits - SQRT_HALF_BITS) >> 52;
    double mantissa = __longlong_as_double(bits - (i64)((u64)twos << 52)), exponent = (double)twos;
    double ratio = (mantissa - 1.0) / (mantissa + 1.0);
    return exponent * LN2_HIGH + (2.0 * ratio * polynomial(ratio * ratio, series) + exponent * LN2_LOW);
}
