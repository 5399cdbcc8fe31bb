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
 *   send IP N       send N datagrams of 100 bytes to port 9000
 *   flood IP N      the same without pauses, printing the seconds taken
 *   receive         start a thread that reads port 9000
 *   pin CPU         narrow this thread's mask
 *   threads N       start N sleeping threads; spinners N starts busy ones
 *   compute N       N million steps of arithmetic, printing the seconds taken
 *   spin, sleep     for ever
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, PORT = 9000 };

static struct {
    volatile char *start;
    size_t bytes;
} buffers[8];
static int buffer_count;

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

static void read_for_ever(int mask)
{
    for (;;)
        for (int buffer = 0; buffer < buffer_count; buffer++)
            for (size_t at = 0; mask >> buffer & 1 && at < buffers[buffer].bytes; at += PAGE)
                (void)buffers[buffer].start[at];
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

int main(int argc, char **argv)
{
    sigset_t go;
    int signal_number;

    setbuf(stdout, NULL);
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
            read_for_ever(NUMBER());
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
        } else if (IS("threads") || IS("spinners")) {
            start_threads(NUMBER(), IS("threads") ? sleep_for_ever : spin);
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
