/* The check before dlopen, which would map a file that is cut short and die of SIGBUS. */
#include "loader.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The linker's name for this library's own header. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

static bool check_within(kw_scope *s, uint64_t offset, uint64_t bytes, uint64_t size) {
    return KW_CHECK(s, offset <= size && bytes <= size - offset,
                    "the file is cut short: it has %" PRIu64 " bytes, but its headers describe %" PRIu64, size,
                    offset + bytes);
}

static void check_contents(kw_scope *s, int file, uint64_t size) {
    ElfW(Ehdr) header = {0};
    ssize_t got = pread(file, &header, sizeof header, 0);
    if (!KW_CHECK(s, got >= SELFMAG && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0,
                  "the file is not a shared library") ||
        !check_within(s, 0, sizeof header, size) ||
        !KW_CHECK(
            s, memcmp(header.e_ident, own_header.e_ident, EI_VERSION) == 0 && header.e_machine == own_header.e_machine,
            "the file was built for another kind of processor") ||
        !KW_CHECK(s, header.e_type == ET_DYN && header.e_phentsize == sizeof(ElfW(Phdr)),
                  "the file is not a shared library") ||
        !check_within(s, header.e_phoff, header.e_phnum * sizeof(ElfW(Phdr)), size)) {
        return;
    }
    for (unsigned i = 0; i < header.e_phnum && kw_ok(s); i++) {
        ElfW(Phdr) segment;
        if (pread(file, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) != sizeof segment) {
            kw_fail(s, KW_IO_ERROR, "cannot read the file's program headers");
        } else if (segment.p_type == PT_LOAD) {
            check_within(s, segment.p_offset, segment.p_filesz, size);
        }
    }
}

void check_elf_file(kw_scope *s, const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0) {
        kw_fail(s, KW_IO_ERROR, "cannot read the file: %s", strerror(errno));
    } else if (KW_CHECK(s, S_ISREG(status.st_mode), "it is not a regular file")) {
        check_contents(s, file, status.st_size);
    }
    if (file >= 0) close(file);
}
