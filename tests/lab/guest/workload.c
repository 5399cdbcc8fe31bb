/*
 * Workloads with known behaviour. The arguments are steps, run in order:
 *
 *   mask            print the CPUs that this process may use
 *   ready FILE      write the pid to FILE
 *   wait            until SIGUSR1
 *   pages N         touch N new pages
 *   buffer MIB      map and fill a buffer; huge MIB does so with hugepages
 *   move B NODE     move buffer B (from 0) to a node
 *   read MASK       read the buffers whose bits are set, for ever
 *   browse MASK     the same with pauses, in a thread of its own
 *   map FILE MIB    map a file as buffers of this size
 *   pread FILE      start a thread that keeps a file open and reads it, with pauses
 *   reopen FILE     the same, opening it each time; sendfile FILE sends it to /dev/null
 *   remap FILE      the same through a mapping that lasts a moment; pwrite FILE overwrites it
 *   echo            start a thread that answers TCP on port 9000
 *   talk IP N       send N messages to an echo, and read each answer
 *   send IP N       send N datagrams of 100 bytes to port 9000
 *   flood IP N      the same without pauses, printing the seconds taken
 *   receive         start a thread that reads port 9000
 *   pin CPU         narrow this thread's mask
 *   pin-nth N       the same, to the Nth CPU (from 0) that it may use
 *   unpin           widen it again
 *   threads N       start N sleeping threads; spinners N starts busy ones
 *   protect         start a thread that keeps changing a page's rights, which flushes TLBs
 *   name TEXT       name this thread, and those that it starts
 *   compute N       N million steps of arithmetic, printing the seconds taken
 *   spin, sleep     for ever
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, PORT = 9000, PAUSE = 20000 };

static struct {
    volatile char *start;
    size_t bytes;
} buffers[31];
static int buffer_count, browsed;
static const char *file_name;

static void must(int ok, const char *what)
{
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static volatile char *touch(size_t bytes, int flags)
{
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    must(start != MAP_FAILED, "mmap");
    madvise(start, bytes, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < bytes; at += PAGE)
        start[at] = 1;
    return start;
}

static void move(int buffer, int node)
{
    unsigned long nodes = 1ul << node;
    const int bind = 2, move_pages = 2;
    must(!syscall(SYS_mbind, buffers[buffer].start, buffers[buffer].bytes, bind, &nodes, 64, move_pages), "mbind");
}

static void read_buffers(int mask)
{
    for (int buffer = 0; buffer < buffer_count; buffer++)
        for (size_t at = 0; mask >> buffer & 1 && at < buffers[buffer].bytes; at += PAGE)
            (void)buffers[buffer].start[at];
}

static void *browse(void *unused)
{
    for (;; usleep(PAUSE))
        read_buffers(browsed);
    return unused;
}

static int opened(const char *name, int how)
{
    int file = open(name, how);
    must(file >= 0, name);
    return file;
}

static void map_file(const char *name, size_t bytes)
{
    int file = opened(name, O_RDONLY);
    for (off_t at = 0; at < lseek(file, 0, SEEK_END); at += bytes) {
        buffers[buffer_count].bytes = bytes;
        buffers[buffer_count].start = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, at);
        must(buffers[buffer_count++].start != MAP_FAILED, "mmap");
    }
    close(file);
    read_buffers(-1);
}

static void read_file(int file)
{
    static char part[1 << 16];
    for (off_t at = 0; pread(file, part, sizeof part, at) > 0; at += sizeof part) {
    }
}

static void *keep_reading(void *unused)
{
    for (int file = opened(file_name, O_RDONLY);; usleep(10 * PAUSE))
        read_file(file);
    return unused;
}

static void *keep_reopening(void *unused)
{
    for (;; usleep(10 * PAUSE)) {
        int file = opened(file_name, O_RDONLY);
        read_file(file);
        close(file);
    }
    return unused;
}

static void *keep_sending(void *unused)
{
    for (int out = opened("/dev/null", O_WRONLY);; usleep(10 * PAUSE)) {
        int file = opened(file_name, O_RDONLY);
        while (sendfile(out, file, NULL, 1 << 20) > 0) {
        }
        close(file);
    }
    return unused;
}

static void *keep_remapping(void *unused)
{
    for (;; usleep(10 * PAUSE)) {
        int file = opened(file_name, O_RDONLY);
        size_t bytes = lseek(file, 0, SEEK_END);
        volatile char *start = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
        must(start != MAP_FAILED && !close(file), "mmap");
        for (size_t at = 0; at < bytes; at += PAGE)
            (void)start[at];
        munmap((void *)start, bytes);
    }
    return unused;
}

static void *keep_writing(void *unused)
{
    static char part[1 << 16];
    for (int file = opened(file_name, O_WRONLY);; usleep(10 * PAUSE))
        for (off_t at = 0, end = lseek(file, 0, SEEK_END); at < end; at += sizeof part)
            must(pwrite(file, part, sizeof part, at) > 0, "pwrite");
    return unused;
}

static void *echo(void *unused)
{
    struct sockaddr_in here = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    char message[100];

    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    must(!bind(listener, (void *)&here, sizeof here) && !listen(listener, 1), "listen");
    for (int peer; (peer = accept(listener, NULL, NULL)) >= 0; close(peer))
        for (ssize_t size; (size = read(peer, message, sizeof message)) > 0;)
            must(write(peer, message, size) == size, "write");
    return unused;
}

static void talk(const char *ip, int count)
{
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int line = socket(AF_INET, SOCK_STREAM, 0);
    char message[100] = {0};

    must(inet_pton(AF_INET, ip, &peer.sin_addr) == 1, ip);
    must(!connect(line, (void *)&peer, sizeof peer), "connect");
    while (count--)
        must(write(line, message, sizeof message) > 0 && read(line, message, sizeof message) > 0, "talk");
}

static void send_datagrams(const char *ip, int count, int pause)
{
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int out = socket(AF_INET, SOCK_DGRAM, 0);
    char payload[100] = {0};

    must(inet_pton(AF_INET, ip, &peer.sin_addr) == 1, ip);
    while (count--) {
        must(sendto(out, payload, sizeof payload, 0, (void *)&peer, sizeof peer) > 0, "sendto");
        if (pause)
            usleep(2000);
    }
}

static void *receive(void *unused)
{
    struct sockaddr_in here = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int in = socket(AF_INET, SOCK_DGRAM, 0);
    char payload[2000];

    must(!bind(in, (void *)&here, sizeof here), "bind");
    while (recv(in, payload, sizeof payload, 0) >= 0) {
    }
    return unused;
}

static void *spin(void *unused)
{
    for (volatile int turn = 0;; turn = !turn) {
    }
    return unused;
}

static void *keep_protecting(void *unused)
{
    for (volatile char *page = touch(PAGE, 0);; usleep(PAUSE)) {
        mprotect((void *)page, PAGE, PROT_READ);
        mprotect((void *)page, PAGE, PROT_READ | PROT_WRITE);
        page[0] = 1;
    }
    return unused;
}

static void *sleep_for_ever(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static void start_threads(int count, void *(*body)(void *))
{
    pthread_attr_t small;
    pthread_t thread;

    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 32768);
    while (count--)
        must(!pthread_create(&thread, &small, body, NULL), "pthread_create");
}

static void print_mask(void)
{
    cpu_set_t mask;

    sched_getaffinity(0, sizeof mask, &mask);
    for (int cpu = 0, left = CPU_COUNT(&mask); left; cpu++)
        if (CPU_ISSET(cpu, &mask))
            printf("%d%s", cpu, --left ? "," : "\n");
}

static void pin_nth(int nth)
{
    cpu_set_t allowed, mask;

    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&mask);
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (nth < 0 || (CPU_ISSET(cpu, &allowed) && seen++ == nth))
            CPU_SET(cpu, &mask);
    must(!sched_setaffinity(0, sizeof mask, &mask), "pin");
}

int main(int argc, char **argv)
{
    sigset_t go;
    int signal_number;

    setlinebuf(stdout); /* several workloads may share a pipe, and a line must arrive whole */
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    for (int at = 1; at < argc;) {
        const char *step = argv[at++];
        double began = seconds(CLOCK_MONOTONIC);
#define IS(name) !strcmp(step, name)
#define NUMBER() atol(argv[at++])
        if (IS("mask")) {
            print_mask();
        } else if (IS("ready")) {
            FILE *file = fopen(argv[at++], "w");
            must(file && fprintf(file, "%d\n", getpid()) > 0 && !fclose(file), "ready");
        } else if (IS("wait")) {
            sigwait(&go, &signal_number);
        } else if (IS("pages")) {
            touch(NUMBER() * PAGE, 0);
        } else if (IS("buffer") || IS("huge")) {
            size_t bytes = buffers[buffer_count].bytes = NUMBER() << 20;
            buffers[buffer_count++].start = touch(bytes, IS("huge") ? MAP_HUGETLB : 0);
        } else if (IS("move")) {
            int buffer = NUMBER();
            move(buffer, NUMBER());
        } else if (IS("read")) {
            for (int mask = NUMBER();;)
                read_buffers(mask);
        } else if (IS("browse")) {
            browsed = NUMBER();
            start_threads(1, browse);
        } else if (IS("map")) {
            const char *name = argv[at++];
            map_file(name, NUMBER() << 20);
        } else if (IS("pread") || IS("reopen") || IS("sendfile")) {
            file_name = argv[at++];
            start_threads(1, IS("pread") ? keep_reading : IS("reopen") ? keep_reopening : keep_sending);
        } else if (IS("remap") || IS("pwrite")) {
            file_name = argv[at++];
            start_threads(1, IS("remap") ? keep_remapping : keep_writing);
        } else if (IS("echo")) {
            start_threads(1, echo);
        } else if (IS("talk")) {
            const char *ip = argv[at++];
            talk(ip, NUMBER());
        } else if (IS("send") || IS("flood")) {
            const char *ip = argv[at++];
            send_datagrams(ip, NUMBER(), IS("send"));
        } else if (IS("receive")) {
            start_threads(1, receive);
        } else if (IS("pin")) {
            cpu_set_t mask;
            CPU_ZERO(&mask);
            int cpu = NUMBER();
            CPU_SET(cpu, &mask);
            must(!sched_setaffinity(0, sizeof mask, &mask), "pin");
        } else if (IS("pin-nth") || IS("unpin")) {
            pin_nth(IS("unpin") ? -1 : NUMBER());
        } else if (IS("threads") || IS("spinners")) {
            start_threads(NUMBER(), IS("threads") ? sleep_for_ever : spin);
        } else if (IS("protect")) {
            start_threads(1, keep_protecting);
        } else if (IS("name")) {
            pthread_setname_np(pthread_self(), argv[at++]);
        } else if (IS("compute")) {
            for (volatile long left = NUMBER() * 1000000; left; left--) {
            }
        } else {
            must(IS("spin") || IS("sleep"), step);
            (IS("spin") ? spin : sleep_for_ever)(NULL);
        }
        if (IS("flood") || IS("compute"))
            printf("%.6f\n", seconds(CLOCK_MONOTONIC) - began);
    }
}
