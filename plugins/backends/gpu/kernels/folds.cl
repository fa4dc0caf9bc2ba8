/* The reductions, on two values and across a team. Bools are summed as integers, and a store makes that "any". */

static inline T identity(int reduction) {
    if (reduction == KW_REDUCE_MAX) return c_make(LOWEST, 0);
    return c_make(reduction == KW_REDUCE_MIN ? HIGHEST : (R)(reduction == KW_REDUCE_PRODUCT), 0);
}

/* Whether x is a better maximum or minimum than `best`. The first NaN is the best of all. */
static inline bool beats(int reduction, R x, R best) {
    return best == best && (x != x || (reduction == KW_REDUCE_MAX ? x > best : x < best));
}

static inline T combine(int reduction, T total, T x) {
    if (reduction == KW_REDUCE_SUM) return c_add(total, x);
    if (reduction == KW_REDUCE_PRODUCT) return times(total, x);
    return beats(reduction, c_re(x), c_re(total)) ? x : total;
}

/* Gives every member the total of its team. `totals` has room for the group. */
static inline T join_team(share own, LOCAL T *totals, int reduction, T x) {
    totals[LOCAL_ID] = x;
    BARRIER();
    for (int gap = own.team_size / 2; gap > 0; gap /= 2) {
        if (own.member < gap) totals[LOCAL_ID] = combine(reduction, totals[LOCAL_ID], totals[LOCAL_ID + gap]);
        BARRIER();
    }
    T total = totals[LOCAL_ID - own.member];
    BARRIER();
    return total;
}

/* Kahan's compensated sum, for a work-item that adds up a whole lane. */
typedef struct careful_sum {
    R total, excess;
} careful_sum;

static inline void add_carefully(careful_sum *sum, R x) {
    R addend = x - sum->excess, total = sum->total + addend;
    sum->excess = total - total == 0 ? (total - sum->total) - addend : 0; /* An infinity has no excess. */
    sum->total = total;
}
