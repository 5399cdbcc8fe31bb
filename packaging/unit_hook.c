/*
 * unit-hook PROGRAM ARGUMENT...: runs numapin for a unit that is starting, as if from outside it.
 * systemd starts it with the unit's environment, limits, namespaces and cgroup, none of which was
 * chosen with numapin in mind. It is linked statically, so that LD_PRELOAD has no hold on it.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* As an ExecCondition=, any other status would skip the unit instead of failing it. */
enum { FAILS_THE_UNIT = 255 };

/* Each step may fail, as inside a container. numapin then runs with what the unit gave it. */
static void leave_unit(void)
{
    const char *namespaces[] = { "/proc/1/ns/net", "/proc/1/ns/cgroup", "/proc/1/ns/mnt" };
    struct sched_param ordinary = { 0 };
    struct rlimit limit;
    int file;

    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++)
        if (prlimit(1, resource, NULL, &limit) == 0)
            setrlimit(resource, &limit);
    for (size_t at = 0; at < sizeof namespaces / sizeof *namespaces; at++)
        if ((file = open(namespaces[at], O_RDONLY | O_CLOEXEC)) >= 0)
            setns(file, 0);
    if ((file = open("/sys/fs/cgroup/cgroup.procs", O_WRONLY | O_CLOEXEC)) >= 0)
        dprintf(file, "0\n");
    sched_setscheduler(0, SCHED_OTHER, &ordinary);
    setpriority(PRIO_PROCESS, 0, 0);
    syscall(SYS_set_mempolicy, 0, NULL, 0);
    umask(022);
}

int main(int count, char **arguments)
{
    char *environment[] = { "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                            "LANG=C.UTF-8", NULL };
    int status;

    if (count < 2) {
        fputs("usage: unit-hook PROGRAM ARGUMENT...\n", stderr);
        return FAILS_THE_UNIT;
    }
    leave_unit();
    pid_t child = chdir("/") ? -1 : fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* systemd knows only of its parent */
        execve(arguments[1], arguments + 1, environment);
    }
    if (child <= 0 || waitpid(child, &status, 0) < 0) {
        perror("numapin: cannot run the hook");
        return FAILS_THE_UNIT;
    }
    return status == 0 ? 0 : FAILS_THE_UNIT;
}
