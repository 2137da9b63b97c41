// Preloaded, it lets a launcher bind to CPUs that only a simulated machine has.
#define _GNU_SOURCE
#include <sched.h>
#include <string.h>

static unsigned char excluded[CPU_SETSIZE / 8];

int sched_setaffinity(pid_t process, size_t size, const cpu_set_t *cpus) {
    memset(excluded, 0xff, sizeof excluded);
    for (size_t i = 0; i < size && i < sizeof excluded; i++)
        excluded[i] = ~((const unsigned char *)cpus)[i];
    return 0;
}

int sched_getaffinity(pid_t process, size_t size, cpu_set_t *cpus) {
    memset(cpus, 0, size);
    for (size_t i = 0; i < size && i < sizeof excluded; i++)
        ((unsigned char *)cpus)[i] = ~excluded[i];
    return 0;
}
