"""Tries the comparison itself, on edited copies of the current headers: it must tell a break from an addition."""

import shutil

import binary

# What is done -> the header, a piece of it, and what replaces that.
ADDITIONS = {
    "a field at the end of a struct that grows": ("plugin.h", "} kw_backend;", "void *added;\n} kw_backend;"),
    "a service's next function": ("hooks.h", "} kw_hooks_service;", "void (*added)(void);\n} kw_hooks_service;"),
    "a last enumerator": ("scope.h", "} kw_status;", ", KW_ADDED\n} kw_status;"),
    "a function": ("keys.h", "#pragma once", "#pragma once\nvoid kw_added(void);"),
}
BREAKS = {
    "a field at the end of a final struct": ("plugin.h", "} kw_place;", "void *added;\n} kw_place;"),
    "a field in the padding of a struct": ("registry.h", "} kw_rules;", "bool added;\n} kw_rules;"),
    "a service's function ahead of others": ("hooks.h", "void (*forward)", "void (*added)(void);\nvoid (*forward)"),
    "an enumerator ahead of others": ("scope.h", "KW_INVALID,\n", "KW_ADDED, KW_INVALID,\n"),
    "a parameter of another type": ("tensor.h", "kw_tensor *t, uint32_t flag", "kw_tensor *t, uint64_t flag"),
    "a constant of another value": ("base.h", "KW_MAX_DIMS = 64", "KW_MAX_DIMS = 32"),
    "a function less": ("runtime.h", "KW_API const char *kw_version(void);", ""),
}


def changes_after(edits, current, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(current / "include", folder / "include")
    for name, old, new in edits:
        header = folder / "include/keyway" / name
        assert old in header.read_text(), f"{name} no longer has {old!r}"
        header.write_text(header.read_text().replace(old, new, 1))
    binary.describe_types(folder, folder)
    return binary.changed_types(current, folder)


def wrong_verdicts(current, folder):
    yield from changes_after(ADDITIONS.values(), current, folder)
    yield from (f"abidiff missed {what}" for what, edit in BREAKS.items() if not changes_after([edit], current, folder))
