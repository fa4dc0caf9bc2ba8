/* A worker process: this program again, started afresh, as no driver can be trusted across a fork. */
#include "conform.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct worker_process {
    pid_t pid; /* 0 once it has been waited for. */
    int pipe;
    bool is_silent;
    size_t n_buffered;
    char buffer[1 << 16];
};

static void end_worker(void *data) {
    worker_process *worker = data;
    if (worker->pid > 0 && kill(worker->pid, SIGKILL) == 0) waitpid(worker->pid, NULL, 0);
    close(worker->pipe);
}

static char **same_arguments(kw_scope *s, const invocation *line) {
    const char **words = kw_alloc(s, line->n_options + 3, sizeof *words);
    if (!words) return NULL;
    words[0] = program_invocation_name;
    words[1] = line->command->name;
    for (int64_t i = 0; i < line->n_options; i++) {
        const struct given_option *given = &line->options[i];
        words[i + 2] = kw_format(s, "--%s%s%s", given->row->name, given->row->value ? "=" : "", given->value);
    }
    return (char **)words;
}

/* What a plugin prints goes to standard error, clear of the report. */
static int spawn(pid_t *pid, char **arguments, int pipe) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pipe, WORKER_FD);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    int error = posix_spawn(pid, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

worker_process *start_worker(kw_scope *s, const invocation *line, int64_t first) {
    worker_process *worker = kw_alloc(s, 1, sizeof *worker);
    char **arguments = same_arguments(s, line);
    int ends[2];
    if (kw_ok(s) && pipe2(ends, O_CLOEXEC) != 0) kw_fail(s, KW_IO_ERROR, "cannot make a pipe: %s", strerror(errno));
    if (!kw_ok(s)) return NULL;
    setenv(WORKER_VARIABLE, kw_format(s, "%" PRId64, first), true);
    int error = spawn(&worker->pid, arguments, ends[1]);
    close(ends[1]);
    worker->pipe = ends[0];
    if (error) kw_fail(s, KW_IO_ERROR, "cannot start a worker: %s", strerror(error));
    kw_defer(s, end_worker, worker);
    return kw_ok(s) ? worker : NULL;
}

static bool read_more(worker_process *worker, int64_t seconds) {
    struct pollfd waiting = {worker->pipe, POLLIN};
    int milliseconds = seconds < INT_MAX / 1000 ? (int)seconds * 1000 : INT_MAX;
    worker->is_silent = TEMP_FAILURE_RETRY(poll(&waiting, 1, milliseconds)) == 0;
    if (worker->is_silent) return false;
    ssize_t n = read(worker->pipe, worker->buffer + worker->n_buffered, sizeof worker->buffer - worker->n_buffered);
    if (n > 0) worker->n_buffered += n;
    return n > 0;
}

json_t *next_message(kw_scope *s, worker_process *worker, int64_t seconds) {
    const char *end;
    while (!(end = memchr(worker->buffer, '\n', worker->n_buffered))) {
        if (!read_more(worker, seconds)) return NULL;
    }
    size_t length = end + 1 - worker->buffer;
    json_t *message = json_loadb(worker->buffer, length, 0, NULL);
    worker->n_buffered -= length;
    memmove(worker->buffer, end + 1, worker->n_buffered);
    return message ? adopt_json(s, message) : NULL;
}

const char *worker_fate(kw_scope *s, worker_process *worker, int64_t seconds) {
    if (worker->is_silent) return kw_format(s, "hung: no answer in %" PRId64 " s", seconds);
    int status = 0;
    waitpid(worker->pid, &status, 0);
    worker->pid = 0;
    if (WIFSIGNALED(status)) return kw_format(s, "crashed: %s", strsignal(WTERMSIG(status)));
    return status ? kw_format(s, "ended the process with status %d", WEXITSTATUS(status)) : NULL;
}
