// Integer sums that a block gathers in shared memory, and the exact sums of `cpu/exact.py` on top of them.

// The first `n_shared` of the totals have a stand-in in shared memory. All of a block's threads make and finish one.
struct BlockSums {
    i64 *totals, *shared, n_shared;

    HELPER BlockSums(i64* totals, i64* shared, i64 n_shared) : totals(totals), shared(shared), n_shared(n_shared) {
        FOR_BLOCK(index, n_shared) shared[index] = 0;
        __syncthreads();
    }

    HELPER void add(i64 index, i64 value) {
        if (index < n_shared) add_to(shared + index, value);
        else add_to(totals + index, value);
    }

    HELPER void finish() {
        __syncthreads();
        FOR_BLOCK(index, n_shared) add_to(totals + index, shared[index]);
    }
};

constexpr int WIDTH = 24, LIMB_BITS = 28, LOWEST = -280;

HELPER void add_exactly(BlockSums& sums, i64 cell, double term) {
    i64 bits = __double_as_longlong(term), position = ((bits >> 52) & 2047) - 1075 - LOWEST;
    i64 mantissa = (bits & ((1ll << 52) - 1)) | (1ll << 52), mask = (1ll << LIMB_BITS) - 1;
    if (position >= LIMB_BITS * (WIDTH - 3)) return sums.add(cell * WIDTH + WIDTH - 1, 1);
    if (position <= -53) return;
    if (position < 0) mantissa >>= -position, position = 0;
    if (bits < 0) mantissa = -mantissa;
    int limb = (int)position / LIMB_BITS, shift = (int)position % LIMB_BITS;
    i64 upper = mantissa >> (LIMB_BITS - shift), at = cell * WIDTH + limb;
    sums.add(at, (i64)((u64)mantissa << shift) & mask);
    sums.add(at + 1, upper & mask);
    sums.add(at + 2, upper >> LIMB_BITS);
}
