/* The Conjugate layer: conj() is a view, and the arithmetic waits until an operator needs the values. */
#include "shared/lazy/bit.h"

static void init(kw_scope *s) {
    static lazy_bit conjugate = {"Conjugate", .toggle = kw__conj, .apply = kw_conj_physical};
    lazy_bit_claim(s, &conjugate);
}

KW_PLUGIN(.name = "conjugate", .needs = "aten", .init = init);
