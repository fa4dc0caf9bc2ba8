/* NVRTC, which needs neither a driver nor a device. */
#pragma once

#include "driver.h"

/* The setting `libraries`, or NULL. */
extern const char *cuda_library_folder;

/* Where a toolkit library ("libnvrtc.so") may be, from the CUDA version `major` down. A driver cannot run what a
 * newer one makes. The scope owns them. */
kw_names cuda_library_files(kw_scope *s, const char *name, int major);

/* Opens NVRTC, and gives its version as text that the scope owns. */
const char *cuda_open_compiler(kw_scope *s, int major, int capability);

/* A cubin for the compute capability (80 for 8.0); or, for a device newer than NVRTC, PTX that the driver finishes.
 * The scope owns it. */
gpu_binary cuda_compile(kw_scope *s, const char *source, int capability);
