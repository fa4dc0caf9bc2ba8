/* Offers the functions of keyway/text.h. */
#include "text.h"

#include <keyway/plugin.h>
#include <keyway/private/services.h>

static const int64_t *encode(kw_scope *s, const kw_tokenizer *t, const char *text, size_t size, int flags,
                             int64_t *n_ids) {
    id_list ids = {0};
    if (KW_CHECK(s, t && (text || size == 0), "encoding needs a tokenizer and a text") &&
        KW_CHECK(s, size <= MAX_PIECE_BYTES, "the text is over the limit of %d bytes", MAX_PIECE_BYTES))
        encode_text(s, t, (span){text, (int64_t)size}, flags, &ids);
    kw_defer(s, free, ids.at);
    *n_ids = kw_ok(s) ? ids.n : 0;
    return kw_ok(s) ? ids.at : NULL;
}

static const char *decode(kw_scope *s, const kw_tokenizer *t, const int64_t *ids, int64_t n_ids, bool skips_special,
                          size_t *size) {
    span text = KW_CHECK(s, t, "decoding needs a tokenizer") ? decode_ids(s, t, (kw_ints){ids, n_ids}, skips_special)
                                                             : span_of("");
    if (size) *size = text.n;
    return text.at;
}

static kw_session *session_of(kw_scope *s, const kw_text_model *m) {
    return KW_CHECK(s, m, "there is no text model") ? m->session : NULL;
}

static void init(kw_scope *s) {
    static const kw_text_service service = {
        sizeof service, tokenizer_load,    encode,   decode,           text_model_load,
        session_of,     generate_defaults, generate, text_model_reset, embed};
    kw_provide(s, "text", &service);
}

KW_PLUGIN(.name = "text", .init = init);
