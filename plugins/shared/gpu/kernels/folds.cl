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
#if TYPE == KW_FLOAT32 && defined(HAS_MAX_OR_NAN)
    return reduction == KW_REDUCE_MAX ? max_or_nan(total, x) : -max_or_nan(-total, -x);
#else
    return beats(reduction, c_re(x), c_re(total)) ? x : total;
#endif
}

static inline T fold(int reduction, batch xs) {
    T total = xs.at[0];
    UNROLLED for (int n = 1; n < BATCH; n++) total = combine(reduction, total, xs.at[n]);
    return total;
}

/* Gives every member the total of its team. `totals` has room for the group. */
static inline T join_team(share own, LOCAL T *totals, int reduction, T x) {
    for (int gap = min(own.team_size, WARP) / 2; gap > 0; gap /= 2) {
        x = combine(reduction, x, c_make(SWAP_IN_WARP(c_re(x), gap), SWAP_IN_WARP(c_im(x), gap)));
    }
    if (WARP > 1 && own.team_size <= WARP) return x;
    totals[LOCAL_ID] = x;
    BARRIER();
    LOCAL T *team = totals + LOCAL_ID - own.member;
#if WARP > 1
    T total = team[0];
    for (int member = WARP; member < own.team_size; member += WARP) total = combine(reduction, total, team[member]);
#else
    for (int gap = own.team_size / 2; gap > 0; gap /= 2) {
        if (own.member < gap) totals[LOCAL_ID] = combine(reduction, totals[LOCAL_ID], totals[LOCAL_ID + gap]);
        BARRIER();
    }
    T total = team[0];
#endif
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
