/* Offers the services behind keyway/formats.h that read and write files. */
#include "mapping.h"
#include "pt2/pt2.h"
#include "tensors/tensors.h"

#include <keyway/plugin.h>
#include <keyway/private/services.h>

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
    static const kw_formats_service formats = {sizeof formats,   read_tensors,   write_tensors,
                                               pt2_load,         kw_session_new, kw_session_run,
                                               kw_session_reset, pt2_save,       kw_set_optimize};
    static const kw_archives_service archives = {sizeof archives,  set_mmap,     open_package,  package_in_memory,
                                                 package_programs, load_program, package_extra, describe_package};
    static const kw_recoding_service recoding = {sizeof recoding, pt2_recode};
    contrary_slot = kw_find_slot(s, "formats.mmap");
    maps_by_setting = kw_setting_bool(s, "formats", "mmap", false);
    kw_provide(s, "formats", &formats);
    kw_provide(s, "archives", &archives);
    kw_provide(s, "recoding", &recoding);
}

KW_PLUGIN(.name = "formats", .init = init);
