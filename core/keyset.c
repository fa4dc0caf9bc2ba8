/* Key sets. */
#include "keytable.h"

kw_key kw_key_on(kw_key key, kw_key backend) {
    bool per_backend = id_of(key) < MAX_IDS && keys.functionalities[id_of(key)].traits & PER_BACKEND;
    return per_backend ? make_key(id_of(key), backend_of(backend)) : key;
}

kw_keyset kw_keyset_of(kw_key key) {
    if (key == ID_Autograd) return keys.autograd;
    if (id_of(key) >= MAX_IDS || backend_of(key) > MAX_BACKENDS) return 0;
    return keys.functionalities[id_of(key)].bit | backend_bit(backend_of(key));
}

kw_key kw_keyset_highest(kw_keyset set) {
    return kw_key_on(keys.by_rank[top_rank(set)], make_key(ID_Dense, top_backend(set)));
}

kw_keyset kw_keyset_below(kw_keyset set, kw_key key) {
    kw_keyset bits = kw_keyset_of(key) & ~BACKEND_BITS;
    for (int rank = MAX_FUNCTIONALITIES; bits; rank--) {
        set &= ~bit_of_rank(rank);
        bits &= ~bit_of_rank(rank);
    }
    return set;
}

const char *kw_keyset_text(kw_scope *s, kw_keyset set) {
    const char *text = "";
    for (int rank = 1; rank <= MAX_FUNCTIONALITIES; rank++) {
        if (!(set & bit_of_rank(rank))) continue;
        int id = keys.by_rank[rank];
        bool per_backend = keys.functionalities[id].traits & PER_BACKEND && set & BACKEND_BITS;
        FOR_EACH_BIT(b, per_backend ? set & BACKEND_BITS : 1) {
            text = kw_format(s, "%s%s%s", text, *text ? ", " : "", kw_key_name(make_key(id, per_backend ? b + 1 : 0)));
        }
    }
    return kw_format(s, "{%s}", text);
}
