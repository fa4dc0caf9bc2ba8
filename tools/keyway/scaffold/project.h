/* Writing a plugin's project from tools/templates. */
#pragma once

#include "command.h"

typedef enum project_kind { BACKEND_PROJECT, LAYER_PROJECT } project_kind;

/* The operands are NAME [DIR]. It writes nothing unless every file is new. */
void write_project(kw_scope *s, const invocation *line, project_kind kind);
