#include "idle.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SHORTEST_MICROSECONDS = 200, LONGEST_MICROSECONDS = 20000, POLLS_BETWEEN_SLEEPS = 32 };

static _Atomic int64_t last_progress;

static int64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void idle_note_progress(void) { last_progress = microseconds(); }

void idle_sleep(void) {
    // It is read before the clock, since another thread may move it on, and a negative sleep would last for an hour.
    const int64_t since = last_progress;
    const int64_t sleep = SHORTEST_MICROSECONDS + (microseconds() - since) / 16;
    usleep(sleep < LONGEST_MICROSECONDS ? sleep : LONGEST_MICROSECONDS);
}

// The functions below replace the C library's for NCCL.

static _Thread_local int empty_polls;

// A proxy thread calls this after each round in which nothing happened.
int sched_yield(void) {
    empty_polls = 0;
    idle_sleep();
    return 0;
}

static long count_poll(long result, bool is_empty) {
    const int error = errno;
    if (!is_empty) empty_polls = 0;
    else if (++empty_polls == POLLS_BETWEEN_SLEEPS) sched_yield();
    errno = error;
    return result;
}

// The bootstrap spins on sockets that do not block.
ssize_t recv(int socket, void *buffer, size_t bytes, int flags) {
    const long result = recvfrom(socket, buffer, bytes, flags, NULL, NULL);
    if (result > 0) idle_note_progress();
    return count_poll(result, result < 0);
}

int accept(int socket, __SOCKADDR_ARG address, socklen_t *length) {
    const long result = accept4(socket, address, length, 0);
    return count_poll(result, result < 0);
}

// The proxy's service thread spins here while it sets up a connection.
int poll(struct pollfd *files, nfds_t count, int milliseconds) {
    const long result = syscall(SYS_poll, files, count, milliseconds);
    return count_poll(result, result == 0 && milliseconds == 0);
}
