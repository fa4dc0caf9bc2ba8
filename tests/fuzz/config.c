/* keyway.conf, from its bytes to the order and the switches of the keys. A process reads its configuration once and
 * keeps it for good, so forgetting it after each input needs the reader's own variables. */
#include "loader/config.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

static void free_settings(setting **list) {
    while (*list) {
        setting *first = *list;
        *list = first->next;
        free(first);
    }
}

static void forget_configuration(void) {
    free_settings(&settings);
    free_settings(&asked);
    settings_end = &settings;
    misfit = NULL;
    while (newest_text) {
        kept_text *older = newest_text->older;
        free(newest_text);
        newest_text = older;
    }
}

void try_input(kw_scope *s, const uint8_t *data, size_t size) {
    key_table before = keys;
    read_settings(s, &(kw_start_options){.config = as_file(data, size)});
    apply_key_settings(s);
    kw_parse_device(s, kw_setting(s, "runtime", "default_device", "cpu"));
    kw_setting_int(s, "runtime", "threads", 1, 64, 1);
    kw_setting_choice(s, "cpu", "isa", KW_NAMES("avx2", "avx512"), 0);
    kw_setting(s, "plugins", "directories", NULL);
    check_settings(s);
    keys = before;
    forget_configuration();
}
