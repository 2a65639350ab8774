/* gpushare-arbiter QUEUE_TARGET_US: hands out turns until its input ends or it is told to stop. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "../hook/limits_file.h"
#include "roster.h"

enum { LEAST_TARGET_US = 100, MOST_TARGET_US = 1000000 };

static struct gs_roster roster;

/* False at the end of the input, or at a line longer than any order. */
static bool take_orders(void)
{
    static char text[1 << 16];
    static size_t length;
    ssize_t added = read(STDIN_FILENO, text + length, sizeof text - length);
    if (added <= 0)
        return false;
    char *line = text, *end = text + length + added;
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        *newline = '\0';
        gs_roster_obey(&roster, line, stdout);
    }
    length = (size_t)(end - line);
    memmove(text, line, length);
    return length < sizeof text;
}

static int stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGPIPE);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, 0);
}

/* Each tenant takes two descriptors. */
static void allow_many_files(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

int main(int count, char **words)
{
    uint64_t target;
    if (count != 2 || !gs_parse_size(words[1], strlen(words[1]), &target) ||
        target < LEAST_TARGET_US || target > MOST_TARGET_US) {
        fputs("gpushare-arbiter: give a queue target of 100 to 1000000 microseconds\n", stderr);
        return 2;
    }
    allow_many_files();
    struct pollfd orders_and_stop[] = {{STDIN_FILENO, POLLIN, 0}, {stop_signals(), POLLIN, 0}};
    for (;;) {
        uint64_t due = gs_roster_tick(&roster, (uint32_t)target), now = gs_now_ns();
        struct timespec pause = {.tv_nsec = due > now ? (long)(due - now) : 0};
        if (ppoll(orders_and_stop, 2, due == UINT64_MAX ? NULL : &pause, NULL) <= 0)
            continue;
        if (orders_and_stop[1].revents || !take_orders())
            break;
    }
    gs_roster_clear(&roster);
    return 0;
}
