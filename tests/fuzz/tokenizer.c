/* tokenizer.json. One that is read must then take a text of many scripts, and its own file, there and back. */
#include "fuzz.h"

#include <keyway/text.h>

extern const kw_plugin kw_plugin_descriptor;

static void round_trip(kw_scope *outer, const kw_tokenizer *tokenizer, const char *text, size_t size, int flags) {
    kw_scope own = kw_scope_open(), *s = &own;
    int64_t n_ids;
    const int64_t *ids = kw_encode(s, tokenizer, text, size, flags, &n_ids);
    kw_decode(s, tokenizer, ids, n_ids, flags == 0, NULL);
    if (kw_error_kind(s) == KW_INTERNAL) kw_fail(outer, KW_INTERNAL, "%s", kw_error_message(s));
    kw_scope_close(s);
}

void try_input(kw_scope *s, const uint8_t *data, size_t size) {
    static const char text[] = " ab  Ab.\té e\u0301 1234 <s>ab<end> [SEP]</s> 中文 İ 👩‍👧\0\r\n ";
    start_once(&kw_plugin_descriptor);
    const kw_tokenizer *tokenizer = kw_tokenizer_load(s, as_file(data, size));
    if (!tokenizer) return;
    round_trip(s, tokenizer, text, sizeof text - 1, KW_ADD_SPECIAL_TOKENS | KW_READ_SPECIAL_TOKENS);
    round_trip(s, tokenizer, (const char *)data, size, 0);
    kw_decode(s, tokenizer, (const int64_t[]){3, 2, 0, 1, 9, 8, 7, 6, 5, 4, 1 << 20}, 11, false, NULL);
}
