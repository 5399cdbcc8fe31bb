/*
 * The container hook. It hands its call to the daemon, or without one becomes `numapin hook`.
 * service/hooks.py describes the call. Every placed container pays for this program twice, and
 * even a bare Python added 15% to a `podman run`.
 */
#define _GNU_SOURCE
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#ifndef SOCKET_PATH
#define SOCKET_PATH "/run/numapin/hook.sock"
#endif
#ifndef PROGRAMS
#define PROGRAMS "/usr/bin/numapin", "/usr/local/bin/numapin"
#endif

enum { BAD_INPUT = 2, HOST_CANNOT = 3 };

/* A file in memory with all that `from` gives, or -1. */
static int drain(int from)
{
    char chunk[65536];
    ssize_t length;
    int file = memfd_create("relay", MFD_CLOEXEC);

    while (file >= 0 && (length = read(from, chunk, sizeof chunk)) != 0)
        if (length < 0 || write(file, chunk, (size_t)length) != length)
            return -1;
    return file;
}

static bool send_all(int daemon, const char *data, size_t length)
{
    return send(daemon, data, length, MSG_NOSIGNAL) == (ssize_t)length;
}

/* The daemon's reply as a file in memory, or -1. */
static int ask_daemon(char **words, int input)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX, .sun_path = SOCKET_PATH };
    char folder[PATH_MAX], chunk[65536];
    int daemon = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ssize_t length;

    if (!getcwd(folder, sizeof folder) || connect(daemon, (void *)&address, sizeof address) < 0)
        return -1;
    if (!send_all(daemon, folder, strlen(folder) + 1))
        return -1;
    for (; *words; words++)
        if (!send_all(daemon, *words, strlen(*words) + 1))
            return -1;
    for (off_t at = 0; (length = pread(input, chunk, sizeof chunk, at)) > 0; at += length)
        if (!send_all(daemon, chunk, (size_t)length))
            return -1;
    shutdown(daemon, SHUT_WR);
    return drain(daemon);
}

/* Returns the exit status that the reply names, or -1 if it is not whole. */
static int pass_on(int reply)
{
    off_t size = lseek(reply, 0, SEEK_END);
    if (size < 2)
        return -1;
    const char *text = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, reply, 0);
    if (text == MAP_FAILED || text[size - 1] != '\0')
        return -1;
    int status = text[0] - '0';
    FILE *stream = status ? stderr : stdout;
    return fputs(text + 1, stream) < 0 || fflush(stream) ? HOST_CANNOT : status;
}

int main(int count, char **arguments)
{
    char *programs[] = { PROGRAMS };

    if (count != 3) {
        fputs("usage: relay oci precreate, docker ID or container NAME\n", stderr);
        return BAD_INPUT;
    }
    int input = drain(STDIN_FILENO);
    if (input >= 0) {
        int status = pass_on(ask_daemon(arguments + 1, input));
        if (status >= 0)
            return status;
        if (lseek(input, 0, SEEK_SET) == 0 && dup2(input, STDIN_FILENO) >= 0)
            for (size_t at = 0; at < sizeof programs / sizeof *programs; at++)
                execl(programs[at], programs[at], "hook", arguments[1], arguments[2], (char *)NULL);
    }
    perror("numapin: cannot run the hook");
    return HOST_CANNOT;
}
