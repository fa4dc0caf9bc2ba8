/* The dispatch trace: an observer that prints every hop. */
#include "registry.h"

#include <stdio.h>
#include <string.h>

void print_hop(kw_call *c, kw_hop hop, const kw_entry_info *info, void *stream) {
    static const char *const hops[] = {"call", "redispatch", "decline"};
    static _Thread_local int depth;
    if (hop == KW_HOP_RETURN) {
        depth--;
        return;
    }
    const kw_entry *entry = (const kw_entry *)info;
    const char *source = "no kernel";
    if (entry->owner) source = entry->owner->info.path ? basename(entry->owner->info.path) : info->plugin;
    const char *alias = is_composite(id_of(info->registered_for)) ? kw_key_name(info->registered_for) : NULL;
    kw_scope s = kw_scope_open();
    fprintf(stream, "%*s[%s] op=%s, key set=%s, kernel=%s (%s%s%s)\n", depth++, "", hops[hop], c->op->name,
            kw_keyset_text(&s, c->keys), kw_key_name(entry->key), source, alias ? ", " : "", alias ?: "");
    kw_scope_close(&s);
}
