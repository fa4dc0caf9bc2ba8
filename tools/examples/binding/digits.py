"""Reads the digits through ctypes: python3 digits.py LIBRARY MODEL.pt2 INPUTS.safetensors"""

import ctypes
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_void_p
from typing import Any

library_path, model_path, inputs_path = sys.argv[1:]
library = ctypes.CDLL(library_path, ctypes.RTLD_GLOBAL)


def function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


handle = c_void_p
scope_new = function("kw_scope_new", handle)
scope_free = function("kw_scope_free", None, handle)
ok = function("kw_ok", c_bool, handle)
error_message = function("kw_error_message", c_char_p, handle)
start = function("kw_start", None, handle, handle)
archive_open = function("kw_archive_open", handle, handle, c_char_p)
archive_load = function("kw_archive_load", handle, handle, handle, c_char_p, c_char_p)
session_new = function("kw_session_new", handle, handle, handle)
read_tensor = function("kw_read_tensor", handle, handle, c_char_p, c_char_p)
session_call = function("kw_session_call", c_int64, handle, handle, handle, handle, c_int64, handle, c_int64)
to_host = function("kw_to_host", handle, handle, handle)
size = function("kw_size", c_int64, handle, handle, c_int64)
data = function("kw_data", POINTER(c_int64), handle)

s = scope_new()
start(s, None)
session = session_new(s, archive_load(s, archive_open(s, model_path.encode()), None, None))
inputs, outputs = (handle * 1)(read_tensor(s, inputs_path.encode(), b"images")), (handle * 2)()
session_call(s, session, None, inputs, len(inputs), outputs, len(outputs))
if not ok(s):  # Calls after a failure do nothing, so one check is enough.
    sys.exit(error_message(s).decode())
digits = to_host(s, outputs[1])
print(*data(digits)[: size(s, digits, 0)])
scope_free(s)
