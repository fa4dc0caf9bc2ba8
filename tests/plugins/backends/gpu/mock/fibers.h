/* Running a kernel that the mock of NVRTC has built for the host. */
#pragma once

#include <stdbool.h>

/* NULL unless the image is such a kernel. */
void *load_host_kernel(const void *image);

/* False if some threads waited at a barrier that others never reached. */
bool run_host_kernel(void *kernel, unsigned n_blocks, unsigned n_threads, void **arguments);
