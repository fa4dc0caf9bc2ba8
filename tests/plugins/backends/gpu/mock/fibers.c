/* A block's threads as fibers. Each runs until it ends or must wait, and they take turns in a different order from
 * block to block, so that a missing barrier shows. */
#undef _FORTIFY_SOURCE /* Its longjmp refuses to change stacks. */
#include "fibers.h"

#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { MOST_THREADS = 256, WARP = 32, STACK_BYTES = 256 << 10 };

typedef enum fiber_state { READY, AT_SHUFFLE, AT_BARRIER, ENDED } fiber_state;

static struct fiber {
    jmp_buf place;
    fiber_state state;
    bool has_stack;
} fibers[MOST_THREADS];

static struct {
    void (*run_thread)(const void *runtime, unsigned block, unsigned thread, void **arguments);
    void **arguments;
    unsigned block, thread;
    jmp_buf scheduler;
} running;

static void give_way(fiber_state state) {
    fibers[running.thread].state = state;
    if (!_setjmp(fibers[running.thread].place)) _longjmp(running.scheduler, 1);
}

static void wait_for_others(bool for_warp_alone) {
    give_way(for_warp_alone ? AT_SHUFFLE : AT_BARRIER);
}

static void serve(void) {
    static void (*const runtime)(bool) = wait_for_others;
    for (;; give_way(ENDED)) running.run_thread(&runtime, running.block, running.thread, running.arguments);
}

static void resume(unsigned thread) {
    static ucontext_t first_entry;
    struct fiber *f = &fibers[running.thread = thread];
    if (_setjmp(running.scheduler)) return;
    if (f->has_stack) _longjmp(f->place, 1);
    f->has_stack = true;
    getcontext(&first_entry);
    first_entry.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    makecontext(&first_entry, serve, 0);
    setcontext(&first_entry);
}

/* Runs a warp until each of its threads has ended or is at a barrier. A shuffle needs them all. */
static bool run_warp(unsigned first, unsigned n) {
    for (unsigned n_shuffling = n; n_shuffling == n;) {
        n_shuffling = 0;
        for (unsigned i = 0; i < n; i++) {
            unsigned thread = first + (running.block % 2 ? n - 1 - i : i);
            if (fibers[thread].state != ENDED) resume(thread);
            n_shuffling += fibers[thread].state == AT_SHUFFLE;
        }
        if (n_shuffling > 0 && n_shuffling < n) return false;
    }
    return true;
}

static bool run_block(unsigned n_threads) {
    unsigned n_waiting = n_threads, n_warps = (n_threads + WARP - 1) / WARP;
    for (unsigned i = 0; i < n_threads; i++) fibers[i].state = READY;
    while (n_waiting == n_threads) {
        for (unsigned i = 0; i < n_warps; i++) {
            unsigned first = WARP * (running.block % 2 ? i : n_warps - 1 - i);
            if (!run_warp(first, n_threads - first < WARP ? n_threads - first : WARP)) return false;
        }
        n_waiting = 0;
        for (unsigned i = 0; i < n_threads; i++) n_waiting += fibers[i].state == AT_BARRIER;
    }
    return n_waiting == 0;
}

bool run_host_kernel(void *kernel, unsigned n_blocks, unsigned n_threads, void **arguments) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    bool is_sound = n_threads <= MOST_THREADS;
    pthread_mutex_lock(&lock);
    running.run_thread = kernel;
    running.arguments = arguments;
    for (running.block = 0; running.block < n_blocks && is_sound; running.block++) is_sound = run_block(n_threads);
    if (!is_sound) memset(fibers, 0, sizeof fibers);
    pthread_mutex_unlock(&lock);
    return is_sound;
}

/* The table of sections ends the file. Its descriptor stays open, as the loader tells libraries apart by their paths.
 */
void *load_host_kernel(const void *image) {
    const Elf64_Ehdr *header = image;
    if (memcmp(image, ELFMAG, SELFMAG) != 0 || header->e_machine == EM_CUDA) return NULL;
    int file = memfd_create("kernel", MFD_CLOEXEC);
    if (write(file, image, header->e_shoff + (size_t)header->e_shnum * header->e_shentsize) < 0) return NULL;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    void *library = dlopen(path, RTLD_NOW);
    return library ? dlsym(library, "run_thread") : NULL;
}
