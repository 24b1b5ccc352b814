// flood ADDRESS SENDERS SECONDS FRAME_BYTES FILE
// Sends the file's frames over and over, on each connection in turn, as fast as the server takes them. Its last
// frame wants a reply, and opens and closes each connection's stream. Prints the frames and the nanoseconds
// from the last opening reply to the last closing one.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <zmq.h>

enum { MOST_SENDERS = 64, MOST_BYTES = 1 << 24 };
static void *sockets[MOST_SENDERS];
static char frames[MOST_BYTES];

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void check(int result) {
    if (result < 0) {
        perror("flood");
        exit(1);
    }
}

static void ask_all(int senders, const char *frame, size_t bytes) {
    char ignored;
    for (int i = 0; i < senders; i++) check(zmq_send(sockets[i], frame, bytes, 0));
    for (int i = 0; i < senders; i++) check(zmq_recv(sockets[i], &ignored, 1, 0));
}

int main(int count, char **arguments) {
    FILE *file = count == 6 ? fopen(arguments[5], "rb") : NULL;
    if (!file || atoi(arguments[2]) > MOST_SENDERS) return 2;
    int senders = atoi(arguments[2]), patience_ms = 60000;
    size_t bytes = atoi(arguments[4]), plain = fread(frames, bytes, MOST_BYTES / bytes, file) - 1;
    void *context = zmq_ctx_new();
    for (int i = 0; i < senders; i++) {
        sockets[i] = zmq_socket(context, ZMQ_DEALER);
        check(zmq_setsockopt(sockets[i], ZMQ_RCVTIMEO, &patience_ms, sizeof patience_ms));
        check(zmq_setsockopt(sockets[i], ZMQ_SNDTIMEO, &patience_ms, sizeof patience_ms));
        check(zmq_connect(sockets[i], arguments[1]));
    }
    ask_all(senders, frames + plain * bytes, bytes);
    long long sent = 0, start = now(), end = start + atof(arguments[3]) * 1e9;
    while (now() < end)
        for (int i = 0; i < 256; i++, sent++)
            check(zmq_send(sockets[sent % senders], frames + sent % plain * bytes, bytes, 0));
    ask_all(senders, frames + plain * bytes, bytes);
    printf("%lld %lld\n", sent + senders, now() - start);
}
