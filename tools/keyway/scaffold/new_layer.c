/* keyway new-layer. */
#include "project.h"

static void new_layer(kw_scope *s, const invocation *line) {
    write_project(s, line, LAYER_PROJECT);
}

COMMAND(.name = "new-layer", .operands = "NAME [DIR]", .summary = "Start the plugin of a new layer",
        .details = "Writes a Meson project in DIR, or else in NAME. As it stands, the layer counts every call.\n"
                   "No file is ever overwritten.",
        .run = new_layer);
