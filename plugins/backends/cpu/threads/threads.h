/* How many threads a kernel may use: at most the limit, and fewer while the machine is busy. */
#pragma once

#include "cpu.h"

enum { MAX_THREADS = 4096 };

/* limit.c. It is decided at the first call. */
void read_thread_setting(kw_scope *s);
int thread_limit(void);

/* governor.c. Times are in milliseconds. */
int allowed_threads(void);

/* After a team has ended: it took `elapsed`, where one thread would have taken `alone`. */
void note_team(int size, double now, double elapsed, double alone);
