/* A mock of NVRTC. Its "cubin" is a shared library for the host, which the mock of the driver runs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct program {
    int source, binary, log; /* Files in memory. */
} program;

int nvrtcVersion(int *major, int *minor) {
    *major = *minor = 0;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = 1;
    return 0;
}

int nvrtcGetSupportedArchs(int *architectures) {
    *architectures = 80;
    return 0;
}

int nvrtcCreateProgram(program **made, const char *source) {
    const char *name = NULL;
    for (const char *at = source; (at = strstr(at, "\nKERNEL(")); name = at += strlen("\nKERNEL(")) continue;
    if (!name || !(*made = malloc(sizeof **made))) return 1;
    **made = (program){memfd_create("source", 0), memfd_create("binary", 0), memfd_create("log", 0)};
    dprintf((*made)->source, "%s\nRUN_THREAD_OF(%.*s)\n", source, (int)strcspn(name, ")"), name);
    return 0;
}

int nvrtcCompileProgram(const program *p) {
    char command[1024];
    snprintf(command, sizeof command,
             "c++ -std=c++20 -O1 -w -fwrapv -fno-strict-aliasing -fPIC -shared -include '%s' -x c++ /dev/fd/%d -o "
             "/dev/fd/%d 2>/dev/fd/%d",
             HOST_HEADER, p->source, p->binary, p->log);
    return system(command) != 0;
}

int nvrtcDestroyProgram(program **p) {
    close((*p)->source);
    close((*p)->binary);
    close((*p)->log);
    free(*p);
    return 0;
}

/* Each ends with a zero. */
#define READER(name, file)                                                                                             \
    int nvrtcGet##name##Size(const program *p, size_t *size) {                                                         \
        *size = lseek(p->file, 0, SEEK_END) + 1;                                                                       \
        return 0;                                                                                                      \
    }                                                                                                                  \
    int nvrtcGet##name(const program *p, char *bytes) {                                                                \
        off_t size = lseek(p->file, 0, SEEK_END);                                                                      \
        bytes[size] = '\0';                                                                                            \
        return pread(p->file, bytes, size, 0) != size;                                                                 \
    }
READER(CUBIN, binary)
READER(PTX, binary)
READER(ProgramLog, log)
