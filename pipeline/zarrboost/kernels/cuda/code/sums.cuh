// Integer sums that a block gathers in shared memory, and the exact sums of `cpu/exact.py` on top of them.
// All of a block's threads make and finish each.

// Shared memory adds only 32 bits in one instruction, so a sum is two words, and the carry is added by hand.
struct SharedSums {
    u32 *low, *high;

    HELPER SharedSums(u64* memory, int size) : low((u32*)memory), high((u32*)memory + size) {
        FOR_BLOCK(index, size) memory[index] = 0;
        __syncthreads();
    }

    HELPER void add(int index, i64 value) {
        u32 below = (u32)value, above = (u32)(value >> 32);
        if (below) above += atomicAdd(low + index, below) + below < below;
        if (above) atomicAdd(high + index, above);
    }

    HELPER i64 operator[](int index) const { return (i64)((u64)high[index] << 32 | low[index]); }
};

// The first `n_shared` of the totals, a multiple of 32 that may exceed them, have a stand-in in shared memory.
struct BlockSums {
    i64* totals;
    int n_shared;
    SharedSums shared;

    HELPER BlockSums(i64* totals, u64* memory, i64 n_shared) : totals(totals), n_shared(n_shared), shared(memory, n_shared) {}

    // Leaves lie a power of two apart, and would all meet in one bank.
    HELPER static int place(int index) { return index ^ ((index >> 5 ^ index >> 10) & 31); }

    HELPER void add(i64 index, i64 value) {
        if (index < n_shared) shared.add(place((int)index), value);
        else add_to(totals + index, value);
    }

    HELPER void finish() {
        __syncthreads();
        FOR_BLOCK(index, n_shared) add_to(totals + index, shared[place(index)]);
    }
};

constexpr int WIDTH = 24, LIMB_BITS = 28, LOWEST = -280;
constexpr int FIRST_SHARED_LIMB = 5, SHARED_LIMBS = 7;  // for terms from 2**-88 to 2**52. An odd number spreads the banks.

// The first `n_shared` sums have `n_copies` stand-ins each, a power of two, so that fewer threads wait for one.
struct ExactSums {
    i64* totals;
    int n_shared, n_copies;
    SharedSums shared;

    HELPER ExactSums(i64* totals, u64* memory, i64 n_shared, i64 n_copies)
        : totals(totals), n_shared(n_shared), n_copies(n_copies), shared(memory, n_shared * n_copies * SHARED_LIMBS) {}

    HELPER void add(i64 cell, double term) {
        i64 bits = __double_as_longlong(term), mask = (1ll << LIMB_BITS) - 1;
        i64 mantissa = (bits & ((1ll << 52) - 1)) | (1ll << 52);
        int position = ((int)(bits >> 52) & 2047) - 1075 - LOWEST;
        if (position >= LIMB_BITS * (WIDTH - 3)) return add_to(totals + cell * WIDTH + WIDTH - 1, 1);
        if (position <= -53) return;
        if (position < 0) mantissa >>= -position, position = 0;
        if (bits < 0) mantissa = -mantissa;
        int limb = position / LIMB_BITS, shift = position % LIMB_BITS;
        i64 upper = mantissa >> (LIMB_BITS - shift);
        i64 parts[3] = {(i64)((u64)mantissa << shift) & mask, upper & mask, upper >> LIMB_BITS};
        if (cell < n_shared && limb >= FIRST_SHARED_LIMB && limb + 3 <= FIRST_SHARED_LIMB + SHARED_LIMBS) {
            int at = ((int)cell * n_copies + (threadIdx.x & (n_copies - 1))) * SHARED_LIMBS + limb - FIRST_SHARED_LIMB;
            for (int part = 0; part < 3; part++) shared.add(at + part, parts[part]);
        } else {
            for (int part = 0; part < 3; part++) add_to(totals + cell * WIDTH + limb + part, parts[part]);
        }
    }

    HELPER void finish() {
        __syncthreads();
        FOR_BLOCK(index, n_shared * SHARED_LIMBS) {
            int cell = index / SHARED_LIMBS, limb = index % SHARED_LIMBS;
            i64 total = 0;
            for (int copy = 0; copy < n_copies; copy++) total += shared[(cell * n_copies + copy) * SHARED_LIMBS + limb];
            add_to(totals + cell * WIDTH + FIRST_SHARED_LIMB + limb, total);
        }
    }
};
