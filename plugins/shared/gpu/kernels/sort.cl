/* One pass of a merge sort of positions, in which each element finds its own place. CODE is set for descending. */

/* A total order, so the sort is stable and no two elements take one place. */
static inline bool precedes(bool descending, T a, int64_t a_position, T b, int64_t b_position) {
    if (a == b || (a != a && b != b)) return a_position < b_position;
    return (a < b || b != b) != descending;
}

static inline int64_t place_in_first_run(bool descending, line keys, int64_t length, int64_t i) {
    int64_t begin = i - i % GPU_RANKED, end = min(begin + GPU_RANKED, length), place = begin;
    T key = load(keys, i);
    for (int64_t j = begin; j < end; j++) place += precedes(descending, load(keys, j), j, key, i);
    return place;
}

/* Its place in its own run, plus the count of those in the neighbouring run that precede it. */
static inline int64_t place_in_merged_run(bool descending, line keys, line from, int64_t length, int64_t run, int64_t i) {
    int64_t position = ELEMENT(int64_t, from, i), other = min((i & -run) ^ run, length);
    T key = load(keys, position);
    int64_t low = other, high = min(other + run, length);
    while (low < high) {
        int64_t middle = low + (high - low) / 2, rival = ELEMENT(int64_t, from, middle);
        if (precedes(descending, load(keys, rival), rival, key, position)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return (i & ~run) + (low - other);
}

KERNEL(sort) {
    const share own = find_share(&plan);
    const line to = LINE(own, 0), keys = LINE(own, 1), from = LINE(own, 2);
    const int64_t run = plan.with.sorted_run; /* A power of two. */
    FOR_SHARE(i, own) {
        if (run == 0) {
            ELEMENT(int64_t, to, place_in_first_run(CODE, keys, plan.length, i)) = i;
        } else {
            int64_t place = place_in_merged_run(CODE, keys, from, plan.length, run, i);
            ELEMENT(int64_t, to, place) = ELEMENT(int64_t, from, i);
        }
    }
}
