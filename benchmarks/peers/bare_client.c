// bare_client FRAME_FILE COUNT INPUTS [OUTPUTS]
// What the C++ client is measured against. Sends the frame to INPUTS and waits for the reply; or with OUTPUTS,
// receives the newest frame from there and sends its own, halfway through each millisecond. It warms up,
// sends the time as a paced frame's loss, and prints, all as harness/cpp_client.cpp does.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zmq.h>

static const long long PERIOD = 1000000, SECOND = 1000000000;
static const double LOSS_PER_NS = 1e-15;
enum { LOSS_AT = 40 };
static char frame[1 << 25];

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void check(int result) {
    if (result < 0) {
        perror("bare_client");
        exit(1);
    }
}

int main(int count, char **arguments) {
    FILE *file = count >= 4 ? fopen(arguments[1], "rb") : NULL;
    if (!file) return 2;
    size_t bytes = fread(frame, 1, sizeof frame, file);
    int calls = atoi(arguments[2]), paced = count == 5, yes = 1;
    void *context = zmq_ctx_new(), *inputs = zmq_socket(context, ZMQ_DEALER), *outputs = zmq_socket(context, ZMQ_SUB);
    check(zmq_connect(inputs, arguments[3]));
    zmq_msg_t received;
    zmq_msg_init(&received);
    if (paced) {
        check(zmq_setsockopt(outputs, ZMQ_CONFLATE, &yes, sizeof yes));
        check(zmq_setsockopt(outputs, ZMQ_SUBSCRIBE, "", 0));
        check(zmq_connect(outputs, arguments[4]));
        check(zmq_msg_recv(&received, outputs, 0));
    }

    long long *times = calloc(calls, sizeof *times);
    for (int call = -calls / 10; call < calls; call++) {
        if (paced) {
            long long deadline = (now() + PERIOD / 2) / PERIOD * PERIOD + PERIOD / 2;
            struct timespec alarm = {deadline / SECOND, deadline % SECOND};
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &alarm, NULL);
        }
        long long start = now();
        double loss = start * LOSS_PER_NS;
        if (paced) memcpy(frame + LOSS_AT, &loss, sizeof loss);
        if (paced) zmq_msg_recv(&received, outputs, ZMQ_DONTWAIT);
        check(zmq_send(inputs, frame, bytes, 0));
        if (!paced) check(zmq_msg_recv(&received, inputs, 0));
        if (call >= 0) times[call] = now() - start;
    }
    zmq_close(inputs);
    zmq_close(outputs);
    zmq_ctx_term(context);  // waits until the last frame has been sent
    printf("{\"sent\": %d, \"ns\": [", calls + calls / 10);
    for (int call = 0; call < calls; call++) printf(call ? ", %lld" : "%lld", times[call]);
    puts("]}");
}
