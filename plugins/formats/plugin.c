/* Offers the service that keyway/formats.h wraps. */
#include "optimize/optimizer.h"
#include "pt2/pt2.h"
#include "tensors/tensors.h"

#include <keyway/plugin.h>

static const kw_formats_service service = {
    .struct_size = sizeof service,
    .read_tensors = read_tensors,
    .write_tensors = write_tensors,
    .model_load = pt2_load,
    .session_new = session_new,
    .session_run = session_run,
    .session_reset = session_reset,
    .graph_save = pt2_save,
    .set_optimize = set_optimize,
};

static void init(kw_scope *s) {
    optimizer_init(s);
    kw_provide(s, "formats", &service);
}

KW_PLUGIN(.name = "formats", .init = init);
