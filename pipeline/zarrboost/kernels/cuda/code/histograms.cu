#include "common.cuh"

constexpr int TILE = 32, BINS = 256;  // a tile has a column for each bank of shared memory
constexpr int SLOT_COST = 2048;       // the rows that take as long to add as a slot takes to empty
constexpr int AHEAD = 4;              // rows that a thread asks for before it waits for the first

struct alignas(16) HalfTile {
    u32 words[4];
};

// From (columns, rows) to (tiles, rows, 32 columns), so that a row's bins can be fetched without its neighbours'.
KERNEL make_tiles(i64 n_rows, const u8* bins, i64 n_columns, u8* tiles) {
    FOR_ROWS(row, n_rows) {
        for (i64 first = 0; first < n_columns; first += TILE) {
            HalfTile halves[2] = {};
#pragma unroll
            for (int column = 0; column < TILE; column++) {
                u32 bin = first + column < n_columns ? bins[(first + column) * n_rows + row] : 0;
                halves[column / 16].words[column / 4 % 4] |= bin << 8 * (column % 4);
            }
            HalfTile* out = (HalfTile*)(tiles + first * n_rows) + 2 * row;
            out[0] = halves[0], out[1] = halves[1];
        }
    }
}

// Rows are grouped by slot in two passes, in each of which a block meets the same rows.
#define GROUPING_PARAMETERS \
    const u32 *sampled, const u16 *leaf, const int *slot_of_leaf, i64 first_slot, i64 n_slots, u32 *sizes, u32 *places

template <class Visit> HELPER void for_chosen_rows(i64 n_rows, GROUPING_PARAMETERS, Visit visit) {
    i64 step = AHEAD * blockDim.x;
    for (i64 first = blockIdx.x * step + threadIdx.x; first < n_rows; first += gridDim.x * step) {
        u32 slots[AHEAD];
#pragma unroll
        for (int k = 0; k < AHEAD; k++) {
            i64 row = least(first + k * blockDim.x, n_rows - 1);
            u32 slot = slot_of_leaf[leaf[row]] - (int)first_slot;
            slots[k] = ((const u8*)sampled)[row] & (first + k * blockDim.x < n_rows) ? slot : ~0u;
        }
#pragma unroll
        for (int k = 0; k < AHEAD; k++)
            if (slots[k] < n_slots) visit((u32)first + k * blockDim.x, slots[k]);
    }
}

// places[block, slot] is where the block's rows start among the slot's.
KERNEL count_rows(i64 n_rows, GROUPING_PARAMETERS) {
    u32* counts = (u32*)shared_memory;
    FOR_BLOCK(slot, n_slots) counts[slot] = 0;
    __syncthreads();
    for_chosen_rows(n_rows, sampled, leaf, slot_of_leaf, first_slot, n_slots, sizes, places,
                    [&](u32, u32 slot) { atomicAdd(counts + slot, 1u); });
    __syncthreads();
    FOR_BLOCK(slot, n_slots) places[blockIdx.x * n_slots + slot] = atomicAdd(sizes + slot, counts[slot]);
}

// A slot's rows come in no order, which integer sums do not mind.
KERNEL group_rows(i64 n_rows, GROUPING_PARAMETERS, u32* chosen) {
    u32* next = (u32*)shared_memory;
    FOR_BLOCK(slot, n_slots) {
        u32 place = places[blockIdx.x * n_slots + slot];
        for (int earlier = 0; earlier < slot; earlier++) place += sizes[earlier];
        next[slot] = place;
    }
    __syncthreads();
    for_chosen_rows(n_rows, sampled, leaf, slot_of_leaf, first_slot, n_slots, sizes, places,
                    [&](u32 row, u32 slot) { chosen[atomicAdd(next + slot, 1u)] = row; });
}

// A block's part of the wide histogram: one slot, one tile, and one or two channels.
struct Wide {
    i64* sums;
    const i64* offsets;    // of the tile's columns
    int from, to, stride;  // the columns that are wanted, and the channels of a cell

    HELPER void add(int column, int bin, int channel, i64 value) const {
        if (value && column >= from && column < to) add_to(sums + (offsets[column] + bin) * stride + channel, value);
    }
};

// Adds half a row of a tile to the narrow sums (channels, bins, columns). The threads of a warp have 16 rows, and each row
// takes its columns in another order, so that no two threads ever want the same bank.
template <int CHANNELS> HELPER void add_half(u32* narrow, const Wide& wide, HalfTile half, const float* own_terms) {
    int turn = threadIdx.x / 2 % 16, first_column = threadIdx.x % 2 * 16, terms[CHANNELS];
#pragma unroll
    for (int channel = 0; channel < CHANNELS; channel++) {
        i64 term = (i64)widen(own_terms[channel]);
        terms[channel] = term == (int)term ? (int)term : 0;
        if (term == terms[channel]) continue;
#pragma unroll
        for (int word = 0; word < 4; word++)
#pragma unroll 1
            for (int byte = 0; byte < 4; byte++)
                wide.add(first_column + 4 * word + byte, half.words[word] >> 8 * byte & 255, channel, term);
    }
#pragma unroll
    for (int step = 1; step <= 2; step++) {
        HalfTile before = half;
#pragma unroll
        for (int word = 0; word < 4; word++) half.words[word] = turn & 4 * step ? before.words[word ^ step] : before.words[word];
    }
#pragma unroll
    for (int word = 0; word < 4; word++) {
        int found[4][CHANNELS], wrapped = 0;
        auto bin = [&](int byte) { return (int)(half.words[word] >> 8 * (byte ^ turn % 4) & 255); };
        auto column = [&](int byte) { return first_column + ((4 * word + byte) ^ turn); };
#pragma unroll
        for (int byte = 0; byte < 4; byte++)
#pragma unroll
            for (int channel = 0; channel < CHANNELS; channel++) {
                u32 term = terms[channel], old = atomicAdd(narrow + (channel * BINS + bin(byte)) * TILE + column(byte), term);
                found[byte][channel] = old, wrapped |= (old ^ (old + term)) & (term ^ (old + term));
            }
        if (wrapped >= 0) continue;
#pragma unroll
        for (int byte = 0; byte < 4; byte++)
#pragma unroll
            for (int channel = 0; channel < CHANNELS; channel++) {  // what a narrow sum lost by wrapping goes to the wide one
                i64 total = (i64)found[byte][channel] + terms[channel];
                wide.add(column(byte), bin(byte), channel, total - (int)(u32)total);
            }
    }
}

// Adds the `n_columns` of the tiles from `first_column` on, whose cells start at `offsets`. Block (x, y) takes a tile and
// `at_once` channels by x, and by y a run of the chosen rows, which may cross from one slot to the next.
KERNEL add_rows(i64* histogram, i64 n_slots, i64 n_cells, i64 channels, i64 at_once, const i64* offsets, const u8* tiles,
                i64 n_rows, i64 first_column, i64 n_columns, const float* terms, const u32* chosen, const u32* sizes) {
    int n_passes = (channels + at_once - 1) / at_once, tile = first_column / TILE + blockIdx.x / n_passes;
    int first_channel = blockIdx.x % n_passes * at_once, own_channels = least(at_once, channels - first_channel);
    int from = first_column - tile * TILE;
    const HalfTile* halves = (const HalfTile*)(tiles + tile * n_rows * TILE) + threadIdx.x % 2;
    u32* narrow = (u32*)shared_memory;
    FOR_BLOCK(index, own_channels * BINS * TILE) narrow[index] = 0;
    __syncthreads();

    i64 work = 0;
    for (int slot = 0; slot < n_slots; slot++) work += sizes[slot] + SLOT_COST;
    i64 begin = work * blockIdx.y / gridDim.y, end = work * (blockIdx.y + 1) / gridDim.y;  // counted from the slot's start
    for (int slot = 0; end > 0; begin -= sizes[slot] + SLOT_COST, end -= sizes[slot] + SLOT_COST, chosen += sizes[slot++]) {
        int first = most(begin, 0ll), last = least(end, (i64)sizes[slot]);
        if (first >= last) continue;
        Wide wide{histogram + slot * n_cells * channels + first_channel, offsets - from, from, from + (int)n_columns, (int)channels};
        int at = first + threadIdx.x / 2;
        for (u32 next = chosen[least(at, last - 1)]; at < last;) {
            i64 row = next;
            at += blockDim.x / 2, next = chosen[least(at, last - 1)];
            if (own_channels == 2) add_half<2>(narrow, wide, halves[2 * row], terms + row * channels + first_channel);
            else add_half<1>(narrow, wide, halves[2 * row], terms + row * channels + first_channel);
        }
        __syncthreads();
        FOR_BLOCK(index, 2 * BINS * TILE) {  // four neighbouring threads write 32 neighbouring bytes
            int channel = index % 2, column = index / 4 % TILE, bin = index / (4 * TILE) * 2 + index / 2 % 2;
            if (channel == own_channels) continue;
            u32& sum = narrow[(channel * BINS + bin) * TILE + column];
            wide.add(column, bin, channel, (int)sum);
            sum = 0;
        }
        __syncthreads();
    }
}
