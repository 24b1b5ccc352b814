// metronome ADDRESS FRAME_BYTES STAMP_AT
// The floor for publishing: sleeps until each whole millisecond, and sends a frame that holds only the time.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <zmq.h>

static const int64_t PERIOD = 1000000, SECOND = 1000000000;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int main(int count, char **arguments) {
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_PUB);
    if (count != 4 || zmq_bind(socket, arguments[1])) return 1;
    size_t bytes = atoi(arguments[2]), stamp_at = atoi(arguments[3]);
    char *frame = calloc(bytes, 1);
    prctl(PR_SET_TIMERSLACK, 1);
    puts(arguments[1]);
    fflush(stdout);
    for (;;) {
        int64_t deadline = (now() / PERIOD + 1) * PERIOD;
        struct timespec alarm = {deadline / SECOND, deadline % SECOND};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &alarm, NULL);
        int64_t stamp = now();
        memcpy(frame + stamp_at, &stamp, sizeof stamp);
        zmq_send(socket, frame, bytes, 0);
    }
}
