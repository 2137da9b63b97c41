// One rank of a job, with the real NCCL and a simulated GPU. See ../README.md.
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda.h"
#include "idle.h"
#include "library.h"
#include "operations.h"

enum { COMPUTE_MICROSECONDS = 200000, SLOW_COMPUTE_MICROSECONDS = 800000 };

static volatile sig_atomic_t is_slow, is_absent;

static void toggle(int signal) { *(signal == SIGUSR1 ? &is_slow : &is_absent) ^= 1; }

// Stands for the part of a training step that needs no other rank.
static void compute(void) {
    do usleep(is_slow ? SLOW_COMPUTE_MICROSECONDS : COMPUTE_MICROSECONDS);
    while (is_absent);
}

static void leave(int rank) {
    is_absent = 1;
    printf("Rank %d is away.\n", rank);
    while (is_absent) usleep(COMPUTE_MICROSECONDS);
}

static void configure_nccl(void) {
    // The simulated kernel knows only rings and trees, with the Simple protocol.
    setenv("NCCL_PROTO", "Simple", 1);
    setenv("NCCL_P2P_LL_THRESHOLD", "0", 1);
    setenv("NCCL_PAT_ENABLE", "0", 1);
    // Otherwise 2.28 crashes where libmlx5 is missing.
    setenv("NCCL_GIN_TYPE", "2", 1);
    // With small buffers a connection needs little memory, and an operation takes several steps.
    setenv("NCCL_BUFFSIZE", "262144", 0);
    setenv("NCCL_LL_BUFFSIZE", "65536", 0);
    setenv("NCCL_LL128_BUFFSIZE", "65536", 0);
}

int main(int count, char **arguments) {
    if (count < 6) errx(2, "usage: nccl-rank LIBRARY ID_FILE RANK RANKS GPU [OPERATION...]");
    const char *library = arguments[1], *id_file = arguments[2];
    const int rank = atoi(arguments[3]), ranks = atoi(arguments[4]), gpu = atoi(arguments[5]);
    char **operations = arguments + 6;

    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGUSR1, toggle);
    signal(SIGUSR2, toggle);
    configure_nccl();
    library_load(library);
    if (cuda_set_device(gpu)) errx(2, "SIMULATED_GPUS has no GPU %d", gpu);
    idle_note_progress();
    if (*operations && !strcmp(*operations, "leave-before-joining")) {
        leave(rank);
        operations++;
    }
    operations_join(id_file, rank, ranks);
    printf("Rank %d has joined.\n", rank);

    for (char **next = operations; *next;) {
        const char *name = *next++;
        if (!strcmp(name, "repeat")) next = operations;
        else if (!strcmp(name, "compute")) compute();
        else if (!strcmp(name, "leave")) leave(rank);
        else operations_run(name);
    }
    // Its proxy may still have data to send, and its peers would take its exit for a failure.
    printf("Rank %d has finished.\n", rank);
    while (getchar() != EOF) continue;
    _exit(0);
}
