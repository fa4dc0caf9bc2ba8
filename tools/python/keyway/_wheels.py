"""A vendor's wheel puts its plugin in the namespace package `keyway_plugins`. Importing this adds that to the search.

It must precede the runtime's start, which checks the configuration against the plugins that have loaded.
"""

import importlib.util
import os

_spec = importlib.util.find_spec("keyway_plugins")
if _spec and _spec.submodule_search_locations:
    _directories = [*os.environ.get("KEYWAY_PLUGIN_PATH", "").split(":"), *_spec.submodule_search_locations]
    os.environ["KEYWAY_PLUGIN_PATH"] = ":".join(filter(None, dict.fromkeys(_directories)))
