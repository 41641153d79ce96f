#include "common.cuh"

// Lists the sampled rows whose leaf has a slot, as (position among the sampled, row, slot), in no order.
KERNEL choose_rows(i64 n_sampled, const u32* sampled, const u16* leaf, const int* slot_of_leaf, u32* chosen,
                   u32* n_chosen) {
    FOR_ROWS(i, n_sampled) {
        int slot = slot_of_leaf[leaf[sampled[i]]];
        if (slot < 0) continue;
        u32* out = chosen + 3 * (i64)atomicAdd(n_chosen, 1u);
        out[0] = (u32)i, out[1] = sampled[i], out[2] = (u32)slot;
    }
}

// Shared memory adds only 32 bits in one instruction. Whatever a narrow sum loses by wrapping goes to the wide one.
HELPER void add_narrow(u32* narrow_sum, i64* wide_sum, i64 term) {
    i64 total = (int)atomicAdd(narrow_sum, (u32)term) + term;
    add_to(wide_sum, total - (int)(u32)total);
}

// Block (x, y) adds its share of the rows to the columns from tiles[x] to tiles[x + 1], for all slots. A tile of more
// than `capacity` sums, which is then one column, is added to the wide histogram directly.
KERNEL add_rows(i64* wide, i64 n_slots, i64 n_cells, i64 lanes, const i64* offsets, const i64* tiles, i64 capacity,
                const u8* bins, i64 n_binned, const u8* statistics, i64 n_rows, const float* terms, const u32* chosen,
                const u32* n_chosen) {
    i64 first_column = tiles[blockIdx.x], last_column = tiles[blockIdx.x + 1], first = offsets[first_column] * lanes;
    i64 slot_size = offsets[last_column] * lanes - first, size = n_slots * slot_size <= capacity ? n_slots * slot_size : 0;
    u32* sums = (u32*)shared_memory;
    FOR_BLOCK(index, size) sums[index] = 0;
    __syncthreads();
    for (i64 i = blockIdx.y * (i64)blockDim.x + threadIdx.x; i < *n_chosen; i += gridDim.y * (i64)blockDim.x) {
        const float* own = terms + chosen[3 * i] * lanes;
        i64 row = chosen[3 * i + 1], slot = chosen[3 * i + 2], *totals = wide + slot * n_cells * lanes;
        for (i64 lane = 0; lane < lanes; lane++) {
            i64 term = (i64)widen(own[lane]);
            for (i64 column = first_column; term && column < last_column; column++) {
                u8 bin = column < n_binned ? bins[column * n_rows + row] : statistics[(column - n_binned) * n_rows + row];
                i64 at = (offsets[column] + bin) * lanes + lane;
                if (size) add_narrow(sums + slot * slot_size + (at - first), totals + at, term);
                else add_to(totals + at, term);
            }
        }
    }
    __syncthreads();
    FOR_BLOCK(index, size) {
        u32 slot = (u32)index / (u32)slot_size;
        add_to(wide + slot * n_cells * lanes + first + (index - slot * slot_size), (int)sums[index]);
    }
}
