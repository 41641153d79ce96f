#include "common.cuh"

KERNEL row_ranks(i64 n_rows, i64 stream, i64 first_row, const float* weight, u64* ranks) {
    FOR_ROWS(row, n_rows) ranks[row] = widen(weight[row]) > 0 ? draw(stream, first_row + row) >> 2 | 1 : 0;
}

// `table` is (size + 1, 2) and starts as zeros. It gets each key and the complement of its lowest rank, with key 0 last.
KERNEL note_ranks(i64 n_rows, const u64* keys, const u64* ranks, u64* table, i64 size) {
    FOR_ROWS(row, n_rows) {
        u64 key = keys[row], at = key ? key & (size - 1) : size;
        if (!ranks[row]) continue;
        while (key && table[2 * at] != key) {  // looking first spares the atomics that would change nothing
            u64 found = atomicCAS(table + 2 * at, 0ull, key);
            if (found == 0 || found == key) break;
            at = (at + 1) & (size - 1);
        }
        if (table[2 * at + 1] < ~ranks[row]) atomicMax(table + 2 * at + 1, ~ranks[row]);
    }
}

// Counts the keys that are met up to `bound`, and lists as many as `found` (2, room) has room for, with their ranks.
KERNEL list_ranks(i64 n_entries, const u64* table, i64 bound, u64* count, u64* found, i64 room) {
    FOR_ROWS(entry, n_entries) {
        u64 rank = ~table[2 * entry + 1];
        if (rank > (u64)bound) continue;
        i64 at = atomicAdd(count, 1ull);
        if (at < room) found[at] = table[2 * entry], found[room + at] = rank;
    }
}

KERNEL keep_largest(i64 n_rows, u64* largest, const u32* positions, const u64* keys) {
    FOR_ROWS(row, n_rows) if (largest[positions[row]] < keys[row]) atomicMax(largest + positions[row], keys[row]);
}

KERNEL count_by_slot(i64 n_rows, i64* counts, i64 n_keys, i64 n_slots, i64 channels, const u32* positions,
                     const u8* slots, const i64* terms) {
    FOR_ROWS(row, n_rows) {
        if (positions[row] >= n_keys || slots[row] >= n_slots) continue;
        i64* own = counts + (positions[row] * n_slots + slots[row]) * channels;
        for (i64 channel = 0; channel < channels; channel++) add_to(own + channel, terms[channel * n_rows + row]);
    }
}

KERNEL write_codes(i64 n_rows, const u8* codes, i64 n_columns, i64 n_keys, i64 n_slots, const u32* positions,
                   const u8* slots, u8* bins) {
    FOR_ROWS(row, n_rows) {
        for (i64 column = 0; column < n_columns; column++)
            bins[column * n_rows + row] = codes[(column * n_keys + positions[row]) * n_slots + slots[row]];
    }
}
