/*
 * Docker's runtime "numapin". It is run through a link, and becomes the runtime that LINK.next
 * names. Before that, a container that is being created with our annotations has its config
 * rewritten by the relay. Every other call, of every container, must cost next to nothing.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef RELAY
#define RELAY "/usr/libexec/numapin/relay"
#endif

struct call {
    const char *verb, *log, *bundle, *id;
};

/* Whether this word is the flag. If so, it takes the value, which may be the next word. */
static bool takes(char ***at, const char *flag, const char **value)
{
    size_t length = strlen(flag);
    const char *word = **at;

    if (strncmp(word, flag, length) != 0)
        return false;
    if (word[length] == '=')
        *value = word + length + 1;
    else if (word[length] == '\0' && (*at)[1])
        *value = *++*at;
    else
        return false;
    return true;
}

/* Values are skipped with their flags, since a folder may itself be named "create". */
static struct call parse(char **at)
{
    struct call call = { .verb = "", .bundle = "." };
    const char *unused;

    for (; *at; at++) {
        if (takes(&at, "--log", &call.log) || takes(&at, "--bundle", &call.bundle) ||
            takes(&at, "-b", &call.bundle) || takes(&at, "--root", &unused) ||
            takes(&at, "--log-format", &unused) || takes(&at, "--criu", &unused) || **at == '-')
            continue;
        if (!*call.verb)
            call.verb = *at;
        else
            call.id = *at;
    }
    return call;
}

/* containerd shows the user the last error in the runtime's log, and nothing else. */
static int fail(const struct call *call, const char *message)
{
    FILE *log = call->log ? fopen(call->log, "ae") : NULL;

    fprintf(stderr, "%s\n", message);
    if (log) {
        fputs("{\"level\":\"error\",\"msg\":\"", log);
        for (const unsigned char *at = (const unsigned char *)message; *at; at++)
            if (*at < ' ')
                fputc(' ', log);
            else
                fprintf(log, strchr("\"\\", *at) ? "\\%c" : "%c", *at);
        fputs("\"}\n", log);
        fclose(log);
    }
    return 1;
}

static bool is_annotated(int config)
{
    static const char key[] = "\"numapin.io/";
    off_t size = lseek(config, 0, SEEK_END);
    void *text = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, config, 0) : MAP_FAILED;

    lseek(config, 0, SEEK_SET);
    return text != MAP_FAILED && memmem(text, (size_t)size, key, sizeof key - 1);
}

/* Returns why the container cannot be placed, or NULL. */
static const char *rewrite(int bundle, int config, const char *id)
{
    static char said[8192];
    int draft = openat(bundle, "config.numapin", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int errors = memfd_create("errors", MFD_CLOEXEC), status = 1;
    pid_t relay = draft < 0 || errors < 0 ? -1 : fork();

    if (relay == 0) {
        if (dup2(config, 0) >= 0 && dup2(draft, 1) >= 0 && dup2(errors, 2) >= 0)
            execl(RELAY, "relay", "docker", id, (char *)NULL);
        _exit(1);
    }
    if (relay > 0 && waitpid(relay, &status, 0) == relay && status == 0 &&
        renameat(bundle, "config.numapin", bundle, "config.json") == 0)
        return NULL;
    return pread(errors, said, sizeof said - 1, 0) > 0 ? said : "numapin: cannot run " RELAY;
}

int main(int count, char **arguments)
{
    struct call call = parse(arguments + (count > 0));
    char *link;

    if (strcmp(call.verb, "create") == 0 && call.id) {
        int bundle = open(call.bundle, O_PATH | O_CLOEXEC);
        int config = openat(bundle, "config.json", O_RDONLY | O_CLOEXEC);
        const char *refusal = is_annotated(config) ? rewrite(bundle, config, call.id) : NULL;

        if (refusal)
            return fail(&call, refusal);
    }
    if (count > 0 && asprintf(&link, "%s.next", arguments[0]) > 0) {
        char *next = realpath(link, NULL);

        free(link);
        if ((arguments[0] = next))
            execv(next, arguments);
        free(next);
    }
    return fail(&call, "numapin: cannot run the next runtime; run numapin docker again");
}
