#include "common.cuh"

HELPER u64 chain(u64 key, u64 value) { return 0x4906BA494954CB65ull * (key + 0x4906BA494954CB65ull * value); }
HELPER u64 extended(u32 hash) { return (u64)(i64)(int)hash; }

// The position of a key among `count` ascending ones, or `count` if it is not there.
HELPER i64 find(const u64* keys, i64 count, u64 key) {
    i64 low = 0, high = count;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (keys[middle] < key) low = middle + 1;
        else high = middle;
    }
    return low < count && keys[low] == key ? low : count;
}

KERNEL add_category(i64 n_rows, const u64* keys, const u32* hashes, i64 salt, u64* out) {
    FOR_ROWS(row, n_rows) out[row] = keys[row] + mix(hashes[row] + (u64)salt);
}

KERNEL add_range(i64 n_rows, const u64* keys, const u8* bins, i64 low, i64 high, i64 salt, u64* out) {
    FOR_ROWS(row, n_rows) out[row] = keys[row] + (bins[row] >= low && bins[row] <= high ? mix((u64)salt) : 0);
}

KERNEL chain_category(i64 n_rows, u64* keys, const u32* hashes) {
    FOR_ROWS(row, n_rows) keys[row] = chain(keys[row], extended(hashes[row]));
}

KERNEL chain_range(i64 n_rows, u64* keys, const u8* bins, i64 low, i64 high) {
    FOR_ROWS(row, n_rows) keys[row] = chain(keys[row], bins[row] >= low && bins[row] <= high);
}

KERNEL find_keys(i64 n_rows, const u64* keys, i64 n_keys, const u64* wanted, u32* out) {
    FOR_ROWS(row, n_rows) out[row] = (u32)find(keys, n_keys, wanted[row]);
}

KERNEL mark_levels(i64 n_rows, u8* bins, i64 column, const u32* hashes, const i64* levels, i64 n_levels) {
    FOR_ROWS(row, n_rows) {
        for (i64 level = 0; level < n_levels; level++)
            bins[(column + level) * n_rows + row] = hashes[levels[2 * level] * n_rows + row] == levels[2 * level + 1];
    }
}

KERNEL look_up_tensors(i64 n_rows, u8* bins, i64 first_column, const u32* hashes, const i64* starts, i64 n_tensors,
                       const i64* parts, const u64* keys, const u8* codes) {
    FOR_ROWS(row, n_rows) {
        i64 column = first_column;
        for (const i64 *start = starts, *stop = starts + 4; start < starts + 4 * n_tensors; start += 4, stop += 4) {
            u64 key = 0;
            for (i64 part = start[0]; part < stop[0]; part++) {
                i64 at = parts[2 * part] * n_rows + row, threshold = parts[2 * part + 1];
                key = chain(key, threshold < 0 ? extended(hashes[at]) : bins[at] > threshold);
            }
            i64 size = stop[1] - start[1], width = (stop[3] - start[3]) / size;
            const u8* own = codes + start[3] + find(keys + start[1], size - 1, key) * width;
            for (i64 offset = 0; offset < width; offset++) bins[column++ * n_rows + row] = own[offset];
        }
    }
}
