/* Loading and launching kernels. */
#include "backend.h"

#include <string.h>

void *cuda_load(kw_scope *s, const gpu_device *device, gpu_binary binary, const char *name) {
    void *module = NULL, *kernel = NULL;
    int status = CUDA_ON(device->index, cu.ModuleLoadData(&module, binary.bytes));
    if (status == CUDA_OUT_OF_MEMORY && !cuda_check(s, status, "load a kernel") && cuda_make_room(s, device->index))
        status = CUDA_ON(device->index, cu.ModuleLoadData(&module, binary.bytes));
    status = status ?: CUDA_ON(device->index, cu.ModuleGetFunction(&kernel, module, name));
    return cuda_check(s, status, "load a kernel") ? kernel : NULL;
}

void *cuda_build(kw_scope *s, const gpu_device *device, const char *source, const char *name, gpu_binary *binary) {
    gpu_binary compiled = cuda_compile(s, source, ((const cuda_device *)device)->capability);
    if (binary) *binary = compiled;
    return kw_ok(s) ? cuda_load(s, device, compiled, name) : NULL;
}

/* The driver copies the arguments before it returns. */
static void **list_arguments(const cuda_command *command, void *room[GPU_BUFFERS + 1]) {
    for (int k = 0; k < GPU_BUFFERS; k++) room[k] = (void *)&command->memory[k];
    room[GPU_BUFFERS] = (void *)&command->launch.plan;
    return room;
}

static bool issue_launch(kw_scope *s, cuda_queue *queue, const cuda_command *command) {
    void *room[GPU_BUFFERS + 1];
    int status = cu.LaunchKernel(command->launch.kernel, command->launch.n_groups, 1, 1, command->launch.group_size, 1,
                                 1, 0, queue->handle, list_arguments(command, room), NULL);
    return cuda_check(s, status, "launch a kernel");
}

bool cuda_launch_same_kernel(const cuda_command *a, const cuda_command *b) {
    return a->issue == issue_launch && b->issue == issue_launch && a->launch.kernel == b->launch.kernel;
}

int cuda_update_node(void *executable, void *node, const cuda_command *command) {
    void *room[GPU_BUFFERS + 1];
    cuda_kernel_node parameters = {command->launch.kernel,
                                   {command->launch.n_groups, 1, 1},
                                   {command->launch.group_size, 1, 1},
                                   .arguments = list_arguments(command, room)};
    return cu.GraphExecKernelNodeSetParams(executable, node, &parameters);
}

void cuda_launch(kw_scope *s, gpu_stream *stream, void *kernel, int64_t n_groups, void *const buffers[GPU_BUFFERS],
                 const gpu_plan *plan) {
    cuda_command command = {issue_launch, .launch = {kernel, n_groups, stream->device->group_size, *plan}};
    memcpy(command.memory, buffers, sizeof command.memory);
    cuda_submit(s, stream, &command);
}
