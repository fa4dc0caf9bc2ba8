/* The Negative layer, which lets the imaginary part of a conjugate view be a view too. */
#include "shared/lazy/bit.h"

static void init(kw_scope *s) {
    static lazy_bit negative = {"Negative", .toggle = kw__neg_view, .apply = kw_neg};
    lazy_bit_claim(s, &negative);
}

KW_PLUGIN(.name = "negative", .needs = "aten", .init = init);
