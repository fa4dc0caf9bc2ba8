/* Shows new tokens as text, in whole characters, and holds back what may be the start of a stop string. */
#include "text.h"

static span decoded(kw_scope *s, const new_text *stream, int64_t end) {
    const kw_text_model *m = stream->model;
    return decode_ids(s, m->tokenizer, (kw_ints){m->history.at + stream->context, end - stream->context}, true);
}

/* Tokens that end within a character decode to a replacement character, so they wait for the rest. */
static void read_new_tokens(kw_scope *s, new_text *stream, bool is_last) {
    int64_t end = stream->model->history.n, n_known = decoded(s, stream, stream->n_read).n;
    span all = decoded(s, stream, end), broken = span_of(REPLACEMENT_CHARACTER);
    while (n_known < all.n && (all.at[n_known] & 0xc0) == 0x80) n_known++;
    if (all.n <= n_known || (!is_last && all.n >= broken.n && strcmp(all.at + all.n - broken.n, broken.at) == 0))
        return;
    add_text(s, &stream->text, part_of(all, n_known, all.n));
    stream->context = stream->n_read;
    stream->n_read = end;
}

/* Where a stop string starts; or the start of one that the text ends with. */
static int64_t find_stop(const new_text *stream, bool is_whole) {
    kw_names stops = stream->options->stop;
    for (int64_t at = stream->n_shown, n = stream->text.n; at < n; at++) {
        for (int64_t i = 0; i < stops.n; i++) {
            int64_t length = (int64_t)strlen(stops.at[i]), compared = length < n - at ? length : n - at;
            if (length > 0 && (compared == length || !is_whole) &&
                memcmp(stream->text.at + at, stops.at[i], compared) == 0)
                return at;
        }
    }
    return stream->text.n;
}

bool show_new_text(kw_scope *s, new_text *stream, bool is_last) {
    if (!stream->model->tokenizer) return true;
    read_new_tokens(s, stream, is_last);
    int64_t stop = find_stop(stream, true);
    bool goes_on = stop == stream->text.n;
    int64_t end = goes_on && !is_last ? find_stop(stream, false) : stop;
    const kw_generate_options *options = stream->options;
    if (end > stream->n_shown && options->on_text && kw_ok(s))
        options->on_text(s, stream->text.at + stream->n_shown, end - stream->n_shown, options->data);
    stream->n_shown = end;
    stream->text.n = stop;
    return goes_on;
}
