/* Offers the service that keyway/formats.h wraps. It reads and writes the files, and passes runs on to the compiler. */
#include "mapping.h"
#include "pt2/pt2.h"
#include "tensors/tensors.h"

#include <keyway/plugin.h>
#include <keyway/private/services.h>

static kw_session *session_new(kw_scope *s, const kw_model *model) {
    return kw_models_table(s) ? kw_models_table(s)->session_new(s, model) : NULL;
}

static kw_dict session_run(kw_scope *s, kw_session *session, kw_dict inputs) {
    return kw_models_table(s) ? kw_models_table(s)->session_run(s, session, inputs) : (kw_dict){0};
}

static void session_reset(kw_scope *s, kw_session *session) {
    if (kw_models_table(s)) kw_models_table(s)->session_reset(s, session);
}

static void set_optimize(kw_scope *s, bool on) {
    if (kw_models_table(s)) kw_models_table(s)->set_optimize(s, on);
}

/* The thread's slot holds an object while it does the opposite of the setting. */
static kw_slot contrary_slot;
static bool maps_by_setting;

bool maps_files(const kw_scope *s) {
    return maps_by_setting != (kw_thread_slot(s, contrary_slot) != NULL);
}

static void set_mmap(kw_scope *s, bool on) {
    static const kw_type type = {"MmapChoice"};
    kw_thread_set_slot(s, contrary_slot, on == maps_by_setting ? NULL : kw_object_new(s, &type, sizeof(kw_object)));
}

static void init(kw_scope *s) {
    static const kw_formats_service formats = {sizeof formats, read_tensors,  write_tensors, pt2_load,    session_new,
                                               session_run,    session_reset, pt2_save,      set_optimize};
    static const kw_mapping_service mapping = {sizeof mapping, set_mmap};
    static const kw_recoding_service recoding = {sizeof recoding, pt2_recode};
    contrary_slot = kw_find_slot(s, "formats.mmap");
    maps_by_setting = kw_setting_bool(s, "formats", "mmap", false);
    kw_provide(s, "formats", &formats);
    kw_provide(s, "mapping", &mapping);
    kw_provide(s, "recoding", &recoding);
}

KW_PLUGIN(.name = "formats", .init = init);
