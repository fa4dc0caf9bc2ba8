/* A team ends when its last thread does, and OpenMP's threads spin while they wait. So where other work competes for
 * the cores, a kernel of microseconds takes a whole time slice. The governor keeps a balance of the time that teams
 * have saved and lost. When it falls below zero, teams are halved for a while; and for twice as long if that happens
 * again at once. */
#include "threads.h"

#include <keyway/private/clock.h>
#include <math.h>
#include <stdatomic.h>
#include <sys/resource.h>

/* In milliseconds. */
static const double LEAST_LOSS = 0.25; /* Waking a thread that sleeps can take almost this long. */
static const double MOST_CREDIT = 20;  /* It pays for the odd delay on an idle machine. */
static const double SHORTEST_PAUSE = 50, LONGEST_PAUSE = 800;
static const double LONGEST_SLICE = 25;

/* Threads race for these, and a lost update does no harm. */
static _Atomic double balance, pause_length, paused_until, switches_read_at;
static _Atomic int halved_team; /* 0 while there is no pause. */
static _Atomic long n_switches;

#define READ(x) atomic_load_explicit(&(x), memory_order_relaxed)
#define WRITE(x, value) atomic_store_explicit(&(x), value, memory_order_relaxed)

int allowed_threads(void) {
    int halved = READ(halved_team);
    if (halved == 0) return thread_limit();
    double now = milliseconds();
    if (now < READ(paused_until)) return halved;
    if (2 * halved >= thread_limit()) {
        WRITE(halved_team, 0);
        return thread_limit();
    }
    WRITE(paused_until, now + READ(pause_length));
    WRITE(halved_team, 2 * halved);
    return 2 * halved;
}

/* Uneven work looks like a loss too, so one counts only as far as the system has lately taken cores from the process.
 */
static double confirmed(double loss, double now) {
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) != 0) return 0;
    bool is_recent = now - READ(switches_read_at) < 2 * LONGEST_PAUSE;
    long n_new = usage.ru_nivcsw - READ(n_switches);
    WRITE(n_switches, usage.ru_nivcsw);
    WRITE(switches_read_at, now);
    return is_recent && n_new > 0 ? fmin(loss, (double)n_new * LONGEST_SLICE) : 0;
}

void note_team(int size, double now, double elapsed, double alone) {
    double saved = alone - elapsed;
    if (saved < 0) saved = saved < -LEAST_LOSS ? -confirmed(-saved, now) : 0;
    double left = fmin(READ(balance) + saved, MOST_CREDIT);
    WRITE(balance, left < 0 ? 0 : left);
    if (left >= 0) return;
    bool has_relapsed = now - READ(paused_until) < 2 * READ(pause_length);
    WRITE(pause_length, has_relapsed ? fmin(2 * READ(pause_length), LONGEST_PAUSE) : SHORTEST_PAUSE);
    WRITE(paused_until, now + READ(pause_length));
    WRITE(halved_team, size / 2);
}
