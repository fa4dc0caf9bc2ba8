/* keyway new-backend. */
#include "project.h"

static void new_backend(kw_scope *s, const invocation *line) {
    write_project(s, line, BACKEND_PROJECT);
}

COMMAND(.name = "new-backend", .operands = "NAME [DIR]", .summary = "Start the plugin of a new device",
        .details = "Writes a Meson project in DIR, or else in NAME. As it stands, the device NAME runs every model.\n"
                   "No file is ever overwritten.",
        .run = new_backend);
