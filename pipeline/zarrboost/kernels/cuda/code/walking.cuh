// Finding a row's leaf. `Nodes` is described in `cpu/walking.py`.

#define NODE_PARAMETERS \
    const i64 *columns, const u8 *thresholds, const int *sets, const u8 *members, const int *children, const i64 *starts
#define NODES columns, thresholds, sets, members, children, starts

// `byte_in` gives the row's byte in a column.
template <class Bytes> HELPER int find_leaf(NODE_PARAMETERS, i64 tree, Bytes byte_in) {
    auto answer = [&](i64 split) {
        int byte = byte_in(columns[split]);
        return sets[split] < 0 ? byte > thresholds[split] : members[sets[split] * 32ll + byte / 8] >> byte % 8 & 1;
    };
    i64 start = starts[tree], stop = starts[tree + 1];
    int found = 0;
    if (start < stop && children[2 * start]) {
        while (found >= 0) found = children[2 * (start + found) + answer(start + found)];
        return ~found;
    }
    for (i64 split = start; split < stop; split++) found |= answer(split) << (split - start);
    return found;
}
